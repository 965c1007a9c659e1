"""The `crop` and `graph` checks of the other models."""

from ..checks import Check

CHECKS: tuple[Check, ...] = ()
