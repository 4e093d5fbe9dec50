"""Scans, doses and cohorts. Nothing here imports PyTorch."""
