"""Solvers, graph capture and batch forecasting."""
