"""Loads, changes and writes a model, held as a tokenizer, configs and lazy tensors."""
