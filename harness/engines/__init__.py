"""How to find, load and call the models of each engine."""
