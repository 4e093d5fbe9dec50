"""What may become of a scan in a download, and of a patient."""

from typing import NamedTuple

from tcd_fast.formats.ppmi import Found

# The reasons for which a scan is not used, in the order that the funnel shows them.
PHANTOM, TRACER, NOT_A_VOLUME, RECONSTRUCTION, REPEAT, EXTRA, UNREAD, UNPAIRED = UNUSED = (
    "of a phantom",
    "of another tracer",
    "not a reconstruction",
    "of another reconstruction",
    "a repeat or a copy",
    "before screening, or past the limit",
    "unusable",
    "of a patient left out",
)
SCREENING, FOLLOWUP = "screening", "follow-up"

# The steps at which a patient may be left out, likewise.
NO_PATIENT, NOT_IN_GROUP, NO_PAIR, NO_DOSES, NO_IMAGES = STAGES = (
    "a phantom",
    "not in the group",
    "no screening scan with a later one",
    "doses unknown",
    "a scan is unusable",
)


class Decision(NamedTuple):
    """A scan stays UNPAIRED for as long as it may still be used."""

    use: str = UNPAIRED
    detail: str = ""
    flags: str = ""


Decisions = dict[Found, Decision]
