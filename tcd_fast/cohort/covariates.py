"""What is known of a patient at their first scan, beside the scan: numbers, or words for groups."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tcd_fast.cohort.history import Covariates
from tcd_fast.cohort.patients import ALIASES
from tcd_fast.errors import InputError, naming
from tcd_fast.formats.subjects import patient_number, row_subject
from tcd_fast.formats.tables import Row, parse_number, read_table

AGES = (18, 110)
SEXES = {"F": "F", "FEMALE": "F", "M": "M", "MALE": "M"}
MAX_COVARIATES = 40
MAX_GROUPS = 12  # A column with more different words is a name or a note.
RESERVED = ("scan", "date", "ledd")  # A batch table has its own use for these.


def parse_covariate(name: str, text: str, decimal_comma: bool = False) -> float | str:
    """Words are kept in upper case."""
    if name == "sex":
        if text.upper() not in SEXES:
            raise InputError(f"{text!r} is not F or M")
        return SEXES[text.upper()]
    if name == "age":
        if not AGES[0] <= (age := parse_number(text, decimal_comma, grouped=False)) <= AGES[1]:
            raise InputError(f"{age:g} is not an age from {AGES[0]} to {AGES[1]} years")
        return age
    try:
        parse_number(text, grouped=False)
    except InputError:
        return text.upper()
    return parse_number(text, decimal_comma)


def row_covariates(row: Row, names: Sequence[str]) -> dict[str, float | str]:
    found = {}
    for name in filter(row.filled, names):
        with naming(f"{row}, column {name}"):
            found[name] = parse_covariate(name, row.text(name), row.decimal_comma)
    return found


def at_first_scan(covariates: Covariates, months: float) -> dict[str, float | str]:
    """From those given at a scan that many months later."""
    return {
        name: float(value) - months / 12 if name == "age" else value
        for name, value in covariates.items()
    }


def covariates_at_first(rows: Sequence[tuple[int, Row]], names: Sequence[str]) -> Covariates:
    """From one patient's rows, each with its month. The earliest that gives a value counts."""
    found: dict[str, float | str] = {}
    for month, row in rows:
        own = at_first_scan(row_covariates(row, names), month)
        if "sex" in own and found.get("sex", own["sex"]) != own["sex"]:
            raise InputError(f"{row}, column sex: differs from the subject's earlier rows")
        found = own | found
    return found


class CovariateTable:
    """A row for each subject. Every other column is a covariate."""

    def __init__(self, path: Path) -> None:
        rows = read_table(path, ["subject"], ALIASES)
        names = [name for name in rows[0].columns if name != "subject"]
        unfit = [n for n in names if n.partition("_")[0] == "ledd" or n in RESERVED]
        names = [name for name in names if name not in unfit]
        if not 0 < len(names) <= MAX_COVARIATES:
            raise InputError(f"{path}: has {len(names)} covariates; give 1 to {MAX_COVARIATES}")
        values = [row_covariates(row, names) for row in rows]
        unfit += [name for name in names if not _is_usable(name, rows, values)]
        self.path, self._values = path, dict[str, Covariates]()
        for row, own in zip(rows, values, strict=True):
            own = {name: value for name, value in own.items() if name not in unfit}
            if self._values.setdefault(_key(row_subject(row)), own) != own:
                raise InputError(f"{row}: repeats subject {row_subject(row)!r} with other values")
        reason = f"they are empty, hold over {MAX_GROUPS} different words, or are scans or doses"
        self.notes = [f"{path}: these columns are not used, as {reason}: {', '.join(unfit)}"]
        self.notes *= bool(unfit)

    def of(self, subject: str) -> Covariates | None:
        return self._values.get(_key(subject))


def _key(subject: str) -> str:
    """A spreadsheet drops a number's leading zeros."""
    with suppress(ValueError):
        return str(int(patient_number(subject)))
    return subject.casefold()


def _is_usable(name: str, rows: Sequence[Row], values: Sequence[Covariates]) -> bool:
    filled = [(row, own[name]) for row, own in zip(rows, values, strict=True) if name in own]
    words = [(row, value) for row, value in filled if isinstance(value, str)]
    if 0 < len(words) < len(filled):
        row = words[0][0]
        raise InputError(
            f"{row}, column {name}: {row.text(name)!r} is not a number, as others in the column"
            " are; leave a missing value blank"
        )
    return bool(filled) and len({word for _, word in words}) <= MAX_GROUPS
