"""Comparing saved takes."""
