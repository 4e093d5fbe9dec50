"""The layout that docs/architecture.md describes."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [  # A module may import those of its own folder, and of any line below.
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"api"},
    {"report"},
    {"evaluation"},
    {"training", "forecast"},
    {"model"},
    {"cohort"},
    {"simulator"},
    {"imaging"},
    {"doses"},
    {"formats"},
    {"runtime"},
    {"store"},
    {"choices"},
    {"errors", "_native"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
IMPORTERS = ("import_module", "__import__")
FORBIDDEN = {  # Beyond that order.
    "tcd_fast.cohort": ["tcd_fast.simulator"],
    "tcd_fast.report": ["torch", "tcd_fast.forecast.sampler", "tcd_fast.model.forecaster"],
    "tcd_kernels": ["tcd_fast"],
}


def imported(source, package):
    """Every name that `source` imports, in any form and at any depth of the file."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(IMPORTERS):
            text = node.args[0]
            text = text.values[0] if isinstance(text, ast.JoinedStr) else text
            assert isinstance(text, ast.Constant), "a computed import cannot be checked"
            yield importlib.util.resolve_name(text.value, package)


def violations(source, module):
    def layer(name):
        part = f"{name}.".split(".")[1]
        return part if part in DEPTH else "__init__"  # It is one of the public names.

    for name in imported(source, module.rpartition(".")[0]):
        banned = [b for owner, bans in FORBIDDEN.items() if module.startswith(owner) for b in bans]
        crosses = name.split(".")[0] == module.split(".")[0] == "tcd_fast" and layer(name) != layer(
            module
        )
        points_up = crosses and DEPTH[layer(name)] <= DEPTH[layer(module)]
        if points_up or any(f"{name}.".startswith(f"{ban}.") for ban in banned):
            yield name


def test_imports_point_down_the_list():
    for base, package in ((ROOT, "tcd_fast"), (ROOT / "kernels", "tcd_kernels")):
        for path in (base / package).rglob("*.py"):
            parts = path.relative_to(base).with_suffix("").parts
            assert package != "tcd_fast" or parts[1] in DEPTH, path
            assert not list(violations(path.read_text(), ".".join(parts))), path


@pytest.mark.parametrize(
    "source",
    [
        "import tcd_fast",
        "import tcd_fast.model.run as run",
        "from tcd_fast import model",
        "from tcd_fast import load_run",
        "from tcd_fast.model.run import Run",
        "from ..model import run",
        "from .. import simulator",
        "def later():\n    from tcd_fast.api import scans",
        "importlib.import_module(f'tcd_fast.model.{name}')",
        "import_module('..model', __package__)",
        "__import__('tcd_fast.cli')",
    ],
)
def test_every_form_of_import_is_checked(source):
    assert list(violations(source, "tcd_fast.cohort.stored"))


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("cli", {"numpy", "torch"}),
        ("api.cohorts", {"torch", "tcd_fast.simulator"}),
        ("api.cohorts", {"scipy", "nibabel", "pydicom"}),
        ("api.orders", {"torch", "scipy", "nibabel", "pydicom", "pydantic"}),
        ("api.scans", {"torch", "tcd_fast.simulator"}),
        ("api.measuring", {"torch", "tcd_fast.simulator"}),
        ("training.loop", {"triton"}),
    ],
)
def test_what_a_command_does_not_need_is_not_loaded(module, absent):
    script = f"import sys, tcd_fast.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not absent & set(loaded.split())


def test_tests_and_benchmarks_are_named_for_what_they_cover():
    homes = {"kernels": ROOT / "kernels/tcd_kernels", "fitting": ROOT / "fitting"}
    for path in (*ROOT.glob("tests/*/test_*.py"), *ROOT.glob("bench/*/test_*.py")):
        home = homes.get(path.parent.name, ROOT / "tcd_fast" / path.parent.name)
        stems = {entry.stem.strip("_") for entry in home.rglob("*")}
        assert path.stem.removeprefix("test_") in stems, path
