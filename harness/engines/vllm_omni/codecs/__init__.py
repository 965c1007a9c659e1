"""Decoders that several checks, models or engines share, built small."""
