"""Fitting a model to a cohort."""
