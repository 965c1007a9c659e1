"""Importing a target's real files, inside a worker."""
