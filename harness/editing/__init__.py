"""Small edits to a function of the target, in memory, and following it as it runs."""
