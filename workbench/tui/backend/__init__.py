"""The helper process that answers the app about tokens, sizes and generation."""
