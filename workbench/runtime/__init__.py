"""Where and how work runs: device and dtype, several processes, and the transformers worker."""
