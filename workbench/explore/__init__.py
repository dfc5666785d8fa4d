"""The helper process that answers the app about tokens, text and generation."""
