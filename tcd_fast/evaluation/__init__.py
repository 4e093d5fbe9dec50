"""Checks of forecasts and of the machine."""
