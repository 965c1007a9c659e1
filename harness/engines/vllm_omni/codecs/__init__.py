"""Decoders that several models share, built small."""
