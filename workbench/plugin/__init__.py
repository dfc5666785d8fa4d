"""The plugin API: `Step`, `Metric`, their contexts and options, and the registry."""
