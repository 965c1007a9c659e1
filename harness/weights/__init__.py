"""Choosing, fetching and vetting decoder weights."""
