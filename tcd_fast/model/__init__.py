"""The networks, the noise schedule and the stored run."""
