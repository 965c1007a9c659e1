"""The result model and its renderings. Nothing here imports torch."""
