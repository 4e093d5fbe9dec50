"""Checks what `sample` is asked for before PyTorch is loaded, which takes seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tcd_fast.choices import TIMESTEPS
from tcd_fast.cohort.patients import LeftOut, read_patients
from tcd_fast.cohort.rows import Entry, scan_entries
from tcd_fast.doses.course import Doses, parse_doses
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.requests import Request, as_requests, parse_scenarios, read_covariates
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.sources import default_subject
from tcd_fast.formats.tables import column_key


@dataclass(frozen=True)
class TableOrder:
    patients: list[list[Entry]]
    scenarios: Mapping[str, Doses]

    def requests(self, covariates: Sequence[str]) -> tuple[list[Request | LeftOut], list[str]]:
        """For a run that takes these `covariates`, with notes of what is not used."""
        return as_requests(self.patients, self.scenarios, covariates)


@dataclass(frozen=True)
class ScanOrder:
    request: Request

    def requests(self, covariates: Sequence[str]) -> tuple[list[Request | LeftOut], list[str]]:
        known = read_covariates(self.request.covariates, covariates)
        unused = ", ".join(sorted(known.keys() - covariates))
        notes = [f"the run was trained without {unused}, and makes no use of it"] * bool(unused)
        return [replace(self.request, covariates=known)], notes


@dataclass(frozen=True)
class Order:
    """What `sample` is to do, as far as that is known without the run."""

    patients: TableOrder | ScanOrder
    draws: int
    steps: int | None
    solver: str | None
    seed: int
    months: tuple[int, ...] | None


def read_order(
    *,
    scan: Path | None = None,
    ledd: str | None = None,
    subject: str | None = None,
    batch: Path | None = None,
    scenarios: Sequence[str] = (),
    draws: int = 1,
    steps: int | None = None,
    solver: str | None = None,
    seed: int = 0,
    months: tuple[int, ...] | None = None,
    covariates: Mapping[str, str] | None = None,
) -> Order:
    """For one `scan`, or a `batch` table. Doses and scenarios are written as in options."""
    named = parse_scenarios(scenarios, any_length=bool(months))
    Settings(steps or TIMESTEPS, draws, seed)  # Building it checks them.
    patients: TableOrder | ScanOrder
    if batch and not (scan or covariates) and (ledd, subject) == (None, None):
        patients = TableOrder(scan_entries(read_patients(batch, ["scan"])), named)
    elif scan and not batch:
        with naming("--ledd"):
            own = {} if ledd is None else {"": parse_doses(ledd, any_length=bool(months))}
        given = covariates or {}
        # Their values are checked now, and their names once the run is known.
        read_covariates(given, list(map(column_key, given)))
        name = default_subject(scan) if subject is None else subject
        patients = ScanOrder(Request(name, {0: scan}, own | named or {"": ()}, covariates=given))
    else:
        raise InputError(
            "give either --scan with what is known of that patient, or --batch with a table of it"
        )
    return Order(patients, draws, steps, solver, seed, months)
