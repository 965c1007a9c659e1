"""Model-independent set-ups that put a case to the code under test and its answer to an oracle."""
