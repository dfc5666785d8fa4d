"""Writing a model, and verifying it as stock transformers sees it."""
