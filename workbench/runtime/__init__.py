"""Decides where work runs: device and dtype, distributed runs, and the transformers worker."""
