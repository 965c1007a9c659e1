"""Turning a target's name into files on disk. None of the target's code runs here."""
