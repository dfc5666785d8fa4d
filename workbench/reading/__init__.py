"""The formats that users have their text in. `workbench/corpus.py` picks among them."""
