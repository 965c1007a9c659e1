"""Qwen3-Omni's crop, graph wrapper and whole-utterance decode."""
