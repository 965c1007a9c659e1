"""One adapter per model: how to call the target's code, and the checks declared on it."""
