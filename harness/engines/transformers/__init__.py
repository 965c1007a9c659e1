"""transformers, whose decoder the engines build on."""
