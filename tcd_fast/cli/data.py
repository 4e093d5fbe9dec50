"""The commands that work on scans and doses, and need no model."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tcd_fast
from tcd_fast.choices import MAX_SUBJECTS, DoseTiming, RuleName
from tcd_fast.cli import console
from tcd_fast.cli.options import (
    Drugs,
    Json,
    KeepUntreated,
    Out,
    RuleOption,
    Seed,
    parse_months,
)


def simulate(
    out: Out,
    subjects: Annotated[int, Option(min=1, max=MAX_SUBJECTS, help="How many patients.")] = 212,
    seed: Seed = 0,
    dose_effect: Annotated[
        float, Option(help="At 1, each 100 mg a day goes with 3% more loss a year; 0 is none.")
    ] = 1.0,
    dose_timing: Annotated[
        DoseTiming, Option(help="recent: only the last three months before a scan count.")
    ] = DoseTiming.cumulative,
    doses_follow_severity: Annotated[
        bool, Option("--doses-follow-severity", help="Give more to those who have lost more.")
    ] = False,
    visits: Annotated[str, Option(help="Months of the scans after screening.")] = "12,24,48",
    dropout: Annotated[
        float, Option(help="The chance of leaving before each of them but the first.")
    ] = 0.2,
) -> None:
    """Write a PPMI-shaped download of simulated patients."""
    from tcd_fast.simulator import download
    from tcd_fast.simulator.patient import Study

    months = parse_months(visits, "--visits")
    study = Study(months, dropout, dose_effect, dose_timing, doses_follow_severity)
    with console.progress("Simulating") as advance:
        download.simulate(out, subjects, seed=seed, study=study, on_progress=advance)
    console.out.print(f"Wrote {subjects} simulated patients to {out}")


def inspect(
    scan: Annotated[Path, Argument(help="NIfTI, DICOM, or a series' folder or zip.")],
    baseline: Annotated[
        Path | None,
        Option(help="Use this earlier scan's regions.", show_default="the first in its download"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a scan's binding ratios."""
    found = tcd_fast.inspect_scan(scan, baseline=baseline)
    if as_json:
        console.show_json(dataclasses.asdict(found))
    else:
        console.show_inspection(found, scan)


def measure(
    sources: Annotated[
        list[Path], Argument(help="PPMI folders or zips, tables, folders or scans.")
    ],
    out: Out,
    compare: Annotated[Path | None, Option(help="Either of PPMI's tables of ratios.")] = None,
    collection: Annotated[
        Path | None, Option(help="The image collection's table, for masked dates.")
    ] = None,
) -> None:
    """Measure every scan, and write its ratios and regions."""
    with console.progress("Measuring") as advance:
        measured = tcd_fast.measure(
            sources, out, compare=compare, collection=collection, on_progress=advance
        )
    console.show_measured(measured, out)
    if any(row.error for row in measured.scans):
        raise typer.Exit(1)


def ledd(
    log: Annotated[Path, Argument(help="PPMI's LEDD log.")],
    subject: Annotated[str, Option(help="The patient's number.")],
    start: Annotated[str, Option(metavar="YYYY-MM", help="The month of the screening scan.")],
    rule: RuleOption = RuleName.default,
    drugs: Drugs = None,
    keep_untreated: KeepUntreated = False,
    as_json: Json = False,
) -> None:
    """Show a patient's twelve monthly doses, and the rows behind each."""
    from tcd_fast.api.doses import explain_ledd
    from tcd_fast.doses import rules as rules

    months = explain_ledd(log, subject, start, rules.Rule(rule, drugs), keep_untreated)
    if not as_json:
        console.show_months(months)
    doses = rules.known_doses(months)
    if as_json:
        rows = [
            {"month": m.month, "ledd": m.ledd, "rows": [row.line for row in m.rows], "note": m.note}
            for m in months
        ]
        console.show_json({"subject": subject, "rule": rule, "ledd": doses, "months": rows})
    else:
        console.out.print(f"--ledd {','.join(f'{dose:g}' for dose in doses)}")


def prepare(
    sources: Annotated[list[Path], Argument(help="PPMI folders or zips, or tables of scans.")],
    out: Out,
    ledd: Annotated[
        Path | None, Option(help="PPMI's LEDD log.", show_default="the one among the sources")
    ] = None,
    rule: RuleOption = RuleName.default,
    drugs: Drugs = None,
    keep_untreated: KeepUntreated = False,
    collection: Annotated[Path | None, Option(help="The image collection's table.")] = None,
    group: Annotated[
        list[str] | None, Option(help="Keep this group of --collection, such as PD. Repeatable.")
    ] = None,
    covariates: Annotated[
        Path | None, Option(help="A table: subject, and what else is known at screening.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Decides the split.")] = 0,
) -> None:
    """Align and preprocess each patient's scans into a cohort."""
    with console.progress("Preparing") as advance:
        prepared = tcd_fast.prepare(
            sources,
            out,
            ledd=ledd,
            rule=rule,
            drugs=drugs,
            keep_untreated=keep_untreated,
            collection=collection,
            groups=group or (),
            covariates=covariates,
            seed=seed,
            on_progress=advance,
        )
    console.show_prepared(prepared, out)
