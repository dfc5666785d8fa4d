"""Tokenizers as plain data: tokens, the model that splits text, and the pipeline around it."""
