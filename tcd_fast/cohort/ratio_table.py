"""PPMI's own binding ratios, from either of its two tables."""

import re
from dataclasses import dataclass
from pathlib import Path

from tcd_fast.errors import InputError, naming
from tcd_fast.formats.dates import Order, date_order, parse_month
from tcd_fast.formats.subjects import row_patient
from tcd_fast.formats.tables import Row, read_table
from tcd_fast.imaging.names import REGIONS

# By the table's reference region: the column of a nucleus and a side's initial.
COLUMNS = {"occipital": "datscan_{}_{}", "white matter": "{}_{}_ref_cwm"}
DATSCAN = re.compile(r"^$|dat.?scan|ioflupane|fp.?cit", re.IGNORECASE)


@dataclass(frozen=True)
class Published:
    patient: str
    month: int | None
    ratios: list[float]  # In the order of REGIONS.


@dataclass(frozen=True)
class RatioTable:
    path: Path
    reference: str  # A key of COLUMNS.
    rows: list[Published]


def read_ratio_table(path: Path) -> RatioTable:
    """Leaves out scans that were not analysed, and those of other tracers."""
    rows = read_table(path, ["patno", "datscan_date"], {"subject": "patno"})
    named = {
        reference: [form.format(nucleus, side[0]) for nucleus, side in map(_parts, REGIONS)]
        for reference, form in COLUMNS.items()
    }
    found = [name for name, columns in named.items() if rows[0].columns.keys() >= set(columns)]
    if len(found) > 1:
        raise InputError(f"{path}: joins both of PPMI's ratio tables, which must not be pooled")
    if not found:
        wanted = " or ".join(", ".join(columns).upper() for columns in named.values())
        raise InputError(f"{path}: is not one of PPMI's ratio tables, which have {wanted}")
    columns = named[found[0]]
    usable = [row for row in rows if _is_usable(row, columns)]
    order = date_order(row.key("datscan_date") for row in rows)
    return RatioTable(path, found[0], [_published(row, columns, order) for row in usable])


def _parts(region: str) -> list[str]:
    return region.split("_")


def _is_usable(row: Row, columns: list[str]) -> bool:
    return (
        row.text("datscan_analyzed").lower() not in ("no", "n", "0", "0.0", "false")
        and bool(DATSCAN.search(row.text("datscan_ligand")))
        and all(map(row.filled, columns))
    )


def _published(row: Row, columns: list[str], order: Order) -> Published:
    date = row.text("datscan_date")
    with naming(f"{row}, column datscan_date"):
        month = parse_month(date, order) if row.filled("datscan_date") else None
    ratios = [row.number(column, grouped=False) for column in columns]
    return Published(row_patient(row, "patno"), month, ratios)
