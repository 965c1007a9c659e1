"""MOSS-TTS's graph wrappers."""
