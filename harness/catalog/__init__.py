"""The built-in checks."""

from . import decoders, founding, streams

CHECKS = (*founding.CHECKS, *decoders.CHECKS, *streams.CHECKS)
