"""Rebuilds the template and the networks in `tcd_fast/data/imaging/fitted/` from labelled heads."""
