"""Deciding whether an exception is the target's fault or a limit of the harness."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace

from ...oracles.impact import FAILS
from ...oracles.mismatch import Mismatch
from ..devices import out_of_memory
from ..errors import SeamproofError, describe, full_disk
from ..loading.standins import StandIn, StandInBase

_INCOMPLETE = "_seamproof_incomplete"


class Incomplete:
    """It takes the place of one of the engine's objects, with only the attributes that seamproof knows of."""

    _seamproof_incomplete = True


class Double(Incomplete, SimpleNamespace):
    pass


def mark_incomplete(instance: object) -> None:
    """Say that an instance lacks attributes that it would have in service."""
    vars(instance)[_INCOMPLETE] = True


@contextmanager
def setting_up(failure: str) -> Iterator[None]:
    """What goes wrong before any case is played is an error and no finding. `failure` says what could not be done."""
    try:
        yield
    except SeamproofError:
        raise
    except Exception as error:
        raise out_of_memory(error) or SeamproofError(f"{failure}: {describe(error)}") from None


@contextmanager
def quietly() -> Iterator[None]:
    """Engines log every exception that they swallow, and a sweep may cause thousands."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


def not_the_targets(error: BaseException) -> SeamproofError | None:
    """The error to give in place of a finding, if the cause is the machine or something that seamproof supplies."""
    if isinstance(error, SeamproofError):
        return error
    if isinstance(error, AttributeError) and (
        isinstance(error.obj, StandIn | StandInBase) or getattr(error.obj, _INCOMPLETE, False) is True
    ):
        return SeamproofError(f"the target needs something that seamproof does not supply: {describe(error)}")
    return out_of_memory(error) or full_disk(error)


def raised(error: Exception, heading: Sequence[str]) -> Mismatch:
    """The finding for an exception from the target's code. Raises instead where the harness may be the cause."""
    if problem := not_the_targets(error):
        raise problem
    if isinstance(error, ImportError):
        raise SeamproofError(f"the target needs an import that fails: {describe(error)}; install what is missing")
    return Mismatch(
        ("raised",), f"raised {describe(error)}", tuple(heading), observed=type(error).__name__, impact=FAILS
    )
