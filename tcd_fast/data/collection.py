"""An image collection's table: who is in which group, and which visit is which."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from tcd_fast.data.months import day_readings
from tcd_fast.data.patients import patient_number, row_patient
from tcd_fast.data.tables import read_table
from tcd_fast.errors import InputError

ALIASES = {  # The search export's names.
    "subject_id": "subject",
    "research_group": "group",
    "image_id": "image_data_id",
    "study_date": "acq_date",
}
LATER_VISIT = re.compile(r"V\d+|Month \d+", re.IGNORECASE)


class Collection:
    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        """`wanted` names the groups to keep; if it is empty, all are."""
        rows = [row for row in read_table(path, ["subject", "group"], ALIASES) if row.text("group")]
        self.path, self._wanted = path, {group.casefold() for group in wanted}
        self._groups: dict[str, set[str]] = {}
        for row in rows:
            self._groups.setdefault(row_patient(row, "subject"), set()).add(row.text("group"))
        groups = sorted({row.text("group") for row in rows})
        if unknown := self._wanted - {group.casefold() for group in groups}:
            raise InputError(f"{path}: has no group {min(unknown)!r}, only {', '.join(groups)}")
        images = {patient_number(row.text("image_data_id").lstrip("Ii")): row for row in rows}
        self._visits = {image: row.text("visit") for image, row in images.items()}
        self._days = _parse_days({image: row.text("acq_date") for image, row in images.items()})

    def require_group(self, subject: str) -> None:
        groups = self._groups.get(patient_number(subject), set())
        if self._wanted and not self._wanted & {group.casefold() for group in groups}:
            listed = f"in group {' and '.join(sorted(groups))}" if groups else "not listed"
            raise InputError(f"is {listed} in {self.path.name}")

    def require_screening(self, image: int) -> None:
        if LATER_VISIT.fullmatch(visit := self._visits.get(str(image), "")):
            raise InputError(f"has no screening scan: the first is from visit {visit}")

    def day(self, image: int) -> date | None:
        return self._days.get(str(image))


def _parse_days(texts: dict[str, str]) -> dict[str, date]:
    """By the first form that fits them all."""
    days = {image: text for image, text in texts.items() if text}
    return dict(zip(days, next(day_readings(list(days.values())), []), strict=False))
