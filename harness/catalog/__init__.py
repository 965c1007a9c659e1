"""The built-in checks."""

from . import decoders, founding, seams, streams

CHECKS = (*founding.CHECKS, *decoders.CHECKS, *streams.CHECKS, *seams.CHECKS)
