"""Results that outlive a run: what names them, and where they are kept."""
