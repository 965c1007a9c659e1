"""Qwen3-TTS's crop and graph wrappers."""
