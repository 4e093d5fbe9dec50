"""Bounds that the command line shows, kept apart so that its help imports nothing heavy."""

TIMESTEPS = 1000
MAX_DRAWS = 1000
MAX_SEED = 2**32 - 1
MAX_SUBJECTS = 99_999  # Simulated at once.
