"""What the commands print. Text is never read as markup, since some of it is the user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

if TYPE_CHECKING:
    from PIL.Image import Image

    from tcd_fast.training.status import Status

DAY_SECONDS = 86_400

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


class TrainingDisplay:
    """Lines that also read well in a scheduler's log: an early estimate, then each validation."""

    def __init__(self, advance: Callable[[int, int], None]) -> None:
        self.advance = advance
        self.stage = ""

    def __call__(self, status: "Status") -> None:
        if status.stage != self.stage:
            self.stage = status.stage
            resumed = f", from step {status.done}" if status.done > 1 else ""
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
            if status.seconds_left > DAY_SECONDS:
                parts.append("(--preset tiny takes minutes)")
        out.print("  " + "  ".join(parts))


def show_image(image: "Image") -> None:
    """Two pixels to a character."""

    def colour(x: int, y: int) -> str:
        return f"rgb{image.getpixel((x, y))}".replace(" ", "")

    for y in range(0, image.height - 1, 2):
        cells = (("▀", f"{colour(x, y)} on {colour(x, y + 1)}") for x in range(image.width))
        out.print(Text.assemble(*cells))
