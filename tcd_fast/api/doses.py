"""A patient's monthly doses from a medication log."""

from pathlib import Path

from tcd_fast.api.arguments import PathLike
from tcd_fast.data import ledd
from tcd_fast.data.ledd_log import LeddLog
from tcd_fast.data.months import parse_month
from tcd_fast.data.patients import Doses
from tcd_fast.errors import naming


def monthly_ledd(
    log: PathLike,
    subject: str | int,
    start: str,
    *,
    rule: str = "default",
    keep_untreated: bool = False,
) -> Doses:
    """Twelve doses in mg a day from `start`, the month of the screening scan, as YYYY-MM."""
    return ledd.known_doses(explain_ledd(Path(log), str(subject), start, rule, keep_untreated))


def explain_ledd(
    log: Path, subject: str, start: str, rule: str, keep_untreated: bool
) -> list[ledd.Month]:
    with naming("start"):
        first = parse_month(start)
    medications = LeddLog(log)
    with naming(f"subject {subject}"):
        return ledd.explain_months(medications.medications(subject, keep_untreated), first, rule)
