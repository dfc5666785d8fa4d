"""Tokenizers as plain data: pieces, merges and the pipeline around them."""
