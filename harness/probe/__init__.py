"""Checking the audio that a running server streams."""
