"""`workbench check`: the faults of any edited checkpoint. `model.py` is the way."""
