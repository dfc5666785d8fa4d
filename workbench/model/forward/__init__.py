"""Forward passes for steps and scores. All of it imports torch."""
