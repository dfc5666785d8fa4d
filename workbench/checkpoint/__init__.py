"""A source model: its tensors and configs on disk, and its torch model."""
