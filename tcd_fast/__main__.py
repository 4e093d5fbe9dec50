"""`python -m tcd_fast`, the same as `tcd-fast`."""

from tcd_fast.cli import main

main()
