"""A model as a tokenizer, configs and lazy tensors: loading it, changing it and writing it."""
