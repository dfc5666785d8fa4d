"""The base of every step that swaps in another tokenizer."""
