"""Running a recipe: the runner, its events and its folder."""
