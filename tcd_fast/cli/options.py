"""The options and arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tcd_fast.choices import MAX_SEED, TIMESTEPS, Precision, RuleName, Solver, check_months
from tcd_fast.errors import InputError, naming

Out = Annotated[Path, Option(help="Folder to write; it must be new or empty.")]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, help="The same seed gives the same result.")]
RuleOption = Annotated[RuleName, Option(help="ppmi keeps the double counting of PPMI's own rule.")]
Drugs = Annotated[Path | None, Option(help="A table of more drugs: names, substance, factor.")]
KeepUntreated = Annotated[
    bool, Option("--keep-untreated", help="Take a patient absent from the log as untreated.")
]
RunFolder = Annotated[Path, Argument(help="A folder that train wrote.")]
CohortFolder = Annotated[Path, Argument(help="A folder that prepare wrote.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
]
PrecisionOption = Annotated[Precision, Option(help="fast uses 16 bits where that gains time.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Steps = Annotated[
    int | None, Option(min=1, max=TIMESTEPS, help="Steps a draw.", show_default="the run's")
]
SolverOption = Annotated[
    Solver | None, Option(help="dpmpp needs a fifth of the steps.", show_default="the run's")
]


def parse_months(text: str, option: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    with naming(f"{option} {text}"):
        return check_months(
            [int(part) if part.isdecimal() and len(part) < 9 else part for part in parts]
        )


def parse_covariates(texts: Sequence[str]) -> dict[str, str]:
    """From `NAME=VALUE`."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value or name.lower() in found:
            raise InputError(f"{text}: write a covariate as NAME=VALUE, and give each once")
        found[name.lower()] = value
    return found
