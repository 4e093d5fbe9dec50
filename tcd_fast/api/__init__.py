"""The calls that programs and the command line make. `tcd_fast` exports them."""
