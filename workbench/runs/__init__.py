"""Running a recipe: the plan, the runner and the folder."""
