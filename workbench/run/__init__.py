"""Running a recipe: the plan, the stages and their cache, saving, and the run folder."""
