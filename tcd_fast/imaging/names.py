"""What is measured on a scan."""

NUCLEI = ("caudate", "putamen")
SIDES = ("left", "right")
REGIONS = tuple(f"{nucleus}_{side}" for nucleus in NUCLEI for side in SIDES)
MEASURES = (*REGIONS, "striatum")  # The last is the mean of the four.
PUTAMEN_PARTS = tuple(
    f"putamen_{part}_{side}" for part in ("anterior", "posterior") for side in SIDES
)
