"""sglang-omni: its streaming vocoders."""
