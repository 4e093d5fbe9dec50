"""The list of commands, and the entry point that turns errors into messages."""

import io
import logging
import os
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from tcd_fast.cli import console, data, demo, models
from tcd_fast.errors import InputError, Stopped
from tcd_fast.runtime.threads import share_cores, under_torchrun

app = typer.Typer(
    help="Forecast a Parkinson's patient's DaTscan one year ahead. Research software.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Command(TyperCommand):
    """Refuses an option that is given twice, where the last would silently replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                raise InputError(f"{option.opts[0]} is given {count} times, and takes one value")
        return super().parse_args(ctx, args)


for command in (
    *(demo.demo, data.simulate, data.inspect, data.measure, data.ledd, data.prepare),
    *(models.train, models.sample, models.evaluate, models.doctor),
):
    app.command(cls=Command)(command)


def main(arguments: list[str] | None = None) -> None:
    share_cores()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console.out.quiet = under_torchrun() and os.environ.get("RANK") != "0"
    log = logging.getLogger("tcd_fast")
    log.handlers = [console.LogDisplay()]
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="tcd-fast")
    except Stopped as stop:
        console.out.print(str(stop))
        sys.exit(1)
    except (InputError, OSError) as error:
        console.err.print(f"Error: {error}")
        sys.exit(1)
