"""Training the rows of new tokens on a frozen model. `refine.py` is the way through the rest."""
