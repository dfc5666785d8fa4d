"""What a plugin is built from: `Step`, `Metric`, their context and options, and the registry."""
