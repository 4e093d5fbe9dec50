"""Benchmark rows as JSON, a Markdown table and a plot."""

import json
import platform
from datetime import date
from importlib.metadata import distributions

import numpy as np
from matplotlib.figure import Figure

from bench.support.harness import DEVICE, OURS
from tcd_fast.runtime.device import describe

PACKAGES = ("tcd-fast", "torch", "triton", "diffusers", "onnxruntime", "openvino", "scikit-image")
COLUMNS = (
    "Case",
    "Implementation",
    "Median ms",
    "10% to 90%",
    "× ours",
    "Rate",
    "Peak MB",
    "Error",
)
RATES = {"moved": ("GB/s", 1e9), "flops": ("TFLOP/s", 1e12)}


class Results:
    def __init__(self, folder):
        self.folder, self.rows, self.counts, self.checks = folder, [], {}, []

    def add(self, case, implementation, seconds, **figures):
        low, median, high = np.percentile(seconds, [10, 50, 90]).tolist()
        times = {"seconds": median, "seconds_10": low, "seconds_90": high, "rounds": len(seconds)}
        self.rows.append({"case": case, "implementation": implementation, **times, **figures})
        self.save()

    def save(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        everything = {
            **self.machine(),
            "rows": self.rows,
            "counts": self.counts,
            "checks": self.checks,
        }
        (self.folder / "results.json").write_text(json.dumps(everything, indent=1))
        (self.folder / "results.md").write_text(self.table(), encoding="utf-8")

    def machine(self):
        return {
            "date": str(date.today()),
            "device": describe(DEVICE),
            "processor": platform.machine(),
            "versions": {"python": platform.python_version()}
            | {d.name: d.version for p in PACKAGES for d in distributions(name=p)},
        }

    def table(self):
        machine = self.machine()
        versions = ", ".join(map(" ".join, machine["versions"].items()))
        lines = [f"{machine['device']}; {versions}; {machine['date']}", ""]
        lines += _markdown(COLUMNS, [self._cells(row) for row in self._by_case()])
        for row in self.rows:
            if "split" in row:
                shares = [(f"`{name}`", f"{share:.1%}") for name, share in row["split"].items()]
                lines += _markdown((f"{row['case']}: {row['implementation']}", "Share"), shares)
        if self.checks:
            rows = [(name, f"{error:.0e}", f"{limit:.0e}") for name, error, limit in self.checks]
            lines += _markdown(("Checked first", "Error", "Limit"), rows)
        if self.counts:
            names = next(iter(self.counts.values()))
            rows = [(case, *(f"{n:,.4g}" for n in c.values())) for case, c in self.counts.items()]
            lines += _markdown(("Counted, not timed", *names), rows)
        return "\n".join(lines)

    def plot(self):
        peers = [
            row for row in self._by_case() if row["implementation"] != OURS and self._ratio(row)
        ]
        figure = Figure(figsize=(11, 1.2 + 0.25 * len(peers)), layout="constrained")
        axes = figure.subplots()
        labels = [f"{row['case']}: {row['implementation']}" for row in peers]
        ratios = [self._ratio(row) for row in peers]
        axes.bar_label(
            axes.barh(labels, [r - 1 for r in ratios], left=1), [f" {r:.2f} " for r in ratios]
        )
        axes.set_xscale("log")
        axes.use_sticky_edges = False
        axes.axvline(1, color="black")
        axes.margins(x=0.1, y=0.01)
        axes.invert_yaxis()
        axes.set_xlabel("The peer's time over ours: beyond the line, ours is faster")
        figure.suptitle(describe(DEVICE))
        figure.savefig(self.folder / "results.png")

    def _by_case(self):
        cases = [row["case"] for row in self.rows]
        return sorted(self.rows, key=lambda row: cases.index(row["case"]))

    def _ratio(self, row):
        ours = (r for r in self.rows if (r["case"], r["implementation"]) == (row["case"], OURS))
        return next((row["seconds"] / r["seconds"] for r in ours), None)

    def _rate(self, row):
        for work, (unit, size) in RATES.items():
            if work in row:
                rate = row[work] / row["seconds"]
                limits = [r for r in self.rows if r["implementation"] == "limit" and work in r]
                shares = [f" ({rate * r['seconds'] / r[work]:.0%})" for r in limits]
                return f"{rate / size:,.4g} {unit}{''.join(shares)}"
        return ""

    def _cells(self, row):
        def milliseconds(key):
            value = 1e3 * row[key]
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

        return (
            row["case"],
            row["implementation"],
            milliseconds("seconds"),
            f"{milliseconds('seconds_10')} to {milliseconds('seconds_90')}",
            f"{ratio:.2f}" if (ratio := self._ratio(row)) else "",
            self._rate(row),
            f"{row['peak_bytes'] / 1e6:,.0f}" if "peak_bytes" in row else "",
            f"{row['error']:.1e}" if "error" in row else "",
        )


def _markdown(header, rows):
    return [*(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)), ""]
