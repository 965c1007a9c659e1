"""Which cases to run: exhaustive grids, Hypothesis strategies and request schedules."""
