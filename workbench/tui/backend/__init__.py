"""The app's helper process, which computes token lists, size curves and generations."""
