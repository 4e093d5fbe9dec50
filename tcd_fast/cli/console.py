"""What the commands print. Text is never read as markup, since some of it is the user's."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

if TYPE_CHECKING:
    from tcd_fast.api.cohorts import Prepared
    from tcd_fast.api.measuring import Measured
    from tcd_fast.api.scans import Inspection
    from tcd_fast.doses.rules import Month
    from tcd_fast.evaluation.horizons import Horizon
    from tcd_fast.evaluation.summary import Metrics
    from tcd_fast.forecast.tuning import Choice
    from tcd_fast.model.association import Association
    from tcd_fast.report.forecasts import ForecastRow
    from tcd_fast.training.plan import Plan
    from tcd_fast.training.status import Status

DAY_SECONDS = 86_400
LONG_SECONDS = 6 * 3600
NOTABLE_TURN = 5  # Degrees.
LISTED = 20  # The most patients that are named on the screen for any one reason.

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", DAY_SECONDS), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total). The bar shows on a terminal alone."""
    with Progress(console=out, transient=True, disable=not out.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class LogDisplay(logging.Handler):
    """Prints each of the package's log messages once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            (err if record.levelno >= logging.WARNING else out).print(message)


def show_choices(choices: Sequence["Choice"]) -> None:
    from tcd_fast.model.convolutions import method_name

    if choices:
        out.print("How this GPU samples each layer of the paper preset, for 14 slices:")
    for choice in choices:
        best, cudnn = choice.best, choice.trials[0]
        out.print(
            f"  {choice.layer:40} {method_name(best.method):15} {1e6 * best.seconds:4.0f} µs,"
            f" against {1e6 * cudnn.seconds:4.0f} for PyTorch's; they differ by {best.error:.0e}"
        )


class TrainingDisplay:
    """Lines that also read well in a scheduler's log: an early estimate, then each validation."""

    def __init__(self, advance: Callable[[int, int], None]) -> None:
        self.advance = advance
        self.stage = ""

    def __call__(self, status: "Status") -> None:
        if status.stage != self.stage:
            self.stage = status.stage
            resumed = f", from step {status.done}" if status.done > 1 else ""
            if status.stage == "calibration":
                out.print(f"Calibrating on {status.total} validation patients")
            else:
                out.print(f"Training the {status.stage}: {status.total} steps{resumed}")
        self.advance(status.done, status.total)
        if status.loss is None:
            return
        parts = [f"step {status.done}/{status.total}", f"loss {status.loss:.4f}"]
        if status.validation:
            parts.append(f"validation loss {status.validation.loss:.4f}")
            parts.append(f"MSE {status.validation.relative_mse:.3f} of copying")
        if status.seconds_left:
            parts.append(f"about {duration(status.seconds_left)} left")
        out.print("  " + "  ".join(parts))


def show_plan(plan: "Plan") -> None:
    out.print(
        f"The whole run should take about {duration(plan.seconds)}: {plan.steps} steps on"
        f" {plan.patients} patients"
    )
    if plan.seconds > LONG_SECONDS:
        out.print("For a run of minutes, stop this one and give --preset tiny with another --out")
    if plan.trust < 1:
        out.print(f"With so few patients, images lean {1 - plan.trust:.0%} on copying the scan")


def show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        out.print(f"Note: {note}")


def show_json(content: object) -> None:
    out.print(json.dumps(content, indent=2))


def show_months(months: Sequence["Month"]) -> None:
    for month in months:
        dose = "unknown" if month.ledd is None else f"{month.ledd:g}"
        rows = [f"row {row.line} {row.name} ({row.written()})" for row in month.rows]
        out.print(f"{month.month} {dose:>8}  {'; '.join(rows) or 'no drug'}")
        if month.note:
            out.print(f"{'':18}{month.note}")


def show_prepared(prepared: "Prepared", folder: Path) -> None:
    from tcd_fast.cohort.preparation import LEFT_OUT_FILE, SCANS_FILE
    from tcd_fast.report.quality import QUALITY_FILE

    show_notes(prepared.notes)
    for count, what in prepared.funnel:
        out.print(f"{count:7} {'  ' * (count < 0)}{what}")
    for patient in prepared.left_out[:LISTED]:
        out.print(f"Left out {patient.subject}: {patient.reason}")
    if any(count < 0 for count, _ in prepared.funnel):
        out.print(f"Every reason is in {folder / LEFT_OUT_FILE} and {folder / SCANS_FILE}")
    _show_flags({member.subject: member.flags for member in prepared.members if member.flags})
    splits = Counter(member.split for member in prepared.members)
    out.print(
        f"Kept {splits.total()} of {splits.total() + len(prepared.left_out)} in {folder}:"
        f" {splits['train']} train, {splits['validation']} validation, {splits['test']} test"
    )
    out.print(f"Check the scans in {folder / QUALITY_FILE}")


def show_inspection(scan: "Inspection", path: Path) -> None:
    out.print(f"Binding ratios (region / occipital - 1){' of a simulated scan' * scan.simulated}")
    out.print(f"{'':10}{'left':>7}{'right':>7}{'asymmetry':>11}")
    for nucleus, asymmetry in scan.asymmetry.items():
        left, right = (scan.sbr[f"{nucleus}_{side}"] for side in ("left", "right"))
        out.print(f"{nucleus:10}{left:7.2f}{right:7.2f}{asymmetry:+11.0%}")
    out.print(f"{'mean':10}{scan.striatum:7.2f}")
    if scan.turned_degrees >= NOTABLE_TURN:
        out.print(f"The head was turned upright by {scan.turned_degrees:.0f} degrees.")
    if scan.baseline != str(path):
        out.print(f"The regions are those of the patient's first scan, {scan.baseline}")
    for flag in scan.flags:
        out.print(f"Flagged: {flag}")


def show_measured(measured: "Measured", folder: Path) -> None:
    from tcd_fast.report.measurements import TABLE_FILE
    from tcd_fast.report.pages import INDEX_FILE

    rows = measured.scans
    show_notes(measured.notes)
    _show_flags({f"{row.subject} {row.date}".strip(): row.flags for row in rows if row.flags})
    refused = [row for row in rows if row.error]
    for row in refused[:LISTED]:
        err.print(f"Not measured, {row.subject}: {row.error}")
    if agreement := measured.agreement:
        out.print(f"Against the table ({agreement.reference} reference), {agreement.scans} scans:")
        out.print(f"{'':14}{'r':>6}{'slope':>8}{'intercept':>11}{'residual SD':>13}")
        for name, line in agreement.measures.items():
            figures = f"{line.slope:8.2f}{line.intercept:+11.2f}{line.residual_sd:13.2f}"
            out.print(f"{name:14}{line.correlation:6.2f}{figures}")
        out.print(agreement.verdict())
    out.print(
        f"Measured {len(rows) - len(refused)} of {len(rows)} scans,"
        f" {sum(bool(row.flags) for row in rows)} flagged: see {folder / TABLE_FILE}"
    )
    out.print(f"Check the regions in {folder / INDEX_FILE}")


def _show_flags(flags: Mapping[str, Sequence[str]]) -> None:
    for name, sentences in list(flags.items())[:LISTED]:
        out.print(f"Flagged {name}: {' '.join(sentences)}")
    if len(flags) > LISTED:
        out.print(f"And {len(flags) - LISTED} more are flagged.")


def show_forecasts(entries: Sequence["ForecastRow"], associations: Sequence["Association"]) -> None:
    """One patient's figures; of many patients, only what needs attention."""
    from tcd_fast.model.association import described

    alone = len({entry.subject for entry in entries}) == 1
    shown = [entry for entry in entries if entry.flags or (alone and not entry.error)]
    for entry in shown[:LISTED]:
        screening, expected, low, high = (
            entry.figures[f"striatum_{part}"] for part in ("screening", "expected", "low", "high")
        )
        name = f"{entry.subject} ({entry.scenario})" if entry.scenario else entry.subject
        out.print(
            f"{name}: striatal binding ratio {screening:.2f}, expected {expected:.2f} at month"
            f" {entry.months} (90% interval {low:.2f} to {high:.2f})"
        )
        for flag in entry.flags:
            out.print(f"  Flagged: {flag}")
    if shown[LISTED:]:
        out.print(f"And {len(shown) - LISTED} more, in the table.")
    if any(entry.scenario for entry in entries):
        out.print(
            f"Scenarios show an association, not an effect of treatment. {described(associations)}"
        )
    for entry in entries:
        if entry.error and not out.quiet:
            err.print(f"No forecast for {entry.subject}: {entry.error}")


def show_metrics(metrics: "Metrics") -> None:
    kind = " (simulated patients, or a model trained on them)" * metrics.simulated
    out.print(f"{len(metrics.subjects)} held-out patients{kind}")
    if metrics.passed_over:
        out.print(f"{metrics.passed_over} more were seen by the run, and are not scored")
    if metrics.namesakes:
        out.print(f"{len(metrics.namesakes)} have the id of one it saw, but are other people")
    _show_flags(metrics.flags)
    out.print(
        f"{'':14}{'MSE':>9}{'of copy':>9}{'MAE':>8}{'SSIM':>7}{'SBR error':>11}{'of copy':>9}"
    )
    for name, m in metrics.methods.items():
        out.print(
            f"{name:14}{m.mse:9.5f}{m.over_copy['mse'].value:9.3f}{m.mae:8.4f}{m.ssim:7.3f}"
            f"{m.sbr_error:11.3f}{m.over_copy['sbr_error'].value:9.3f}"
        )
    _show_horizons(metrics.horizons)
    out.print(metrics.verdict)
    out.print(
        f"The 90% intervals cover {metrics.coverage['regions'].value:.0%} of regional ratios."
    )
    for association in metrics.dose_associations:
        out.print(str(association))


def _show_horizons(horizons: Sequence["Horizon"]) -> None:
    methods = list(horizons[0].sbr_error) if horizons else []
    out.print(f"{'':42}SBR error")
    names = "".join(f"{name:>11}" for name in methods)
    out.print(f"{'Month':>5}{'scans':>7}{'patients':>10}{'MSE of copy':>13}{names}{'covered':>9}")
    for h in horizons:
        errors = "".join(f"{h.sbr_error[name]:11.3f}" for name in methods)
        out.print(
            f"{h.months:5}{h.scans:7}{h.patients:10}{h.mse_over['copy'].value:13.3f}{errors}"
            f"{h.coverage.value:9.0%}"
        )


def show_picture(path: Path) -> None:
    """The middle slices of a forecast's picture, at two pixels to a character."""
    from tcd_fast.report.picture import thumbnail

    if not out.color_system:
        return
    image = thumbnail(path, min(out.width, 120))

    def colour(x: int, y: int) -> str:
        return f"rgb{image.getpixel((x, y))}".replace(" ", "")

    for y in range(0, image.height - 1, 2):
        cells = (("▀", f"{colour(x, y)} on {colour(x, y + 1)}") for x in range(image.width))
        out.print(Text.assemble(*cells))
    out.print("A simulated patient: screening, expected later, one possible scan.")
