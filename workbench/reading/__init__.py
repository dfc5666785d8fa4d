"""The formats that users have their text in. `formats.py` picks among them."""
