"""The `stream` checks."""

from ..checks import Check

CHECKS: tuple[Check, ...] = ()
