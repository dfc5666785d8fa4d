"""The built-in steps. They use only the public API, as any other plugin does."""
