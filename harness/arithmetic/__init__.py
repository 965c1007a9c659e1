"""Shape-free arithmetic: each result depends on the values that enter it, and not on the tensor that they stand in."""
