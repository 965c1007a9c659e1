"""Following the lines that run. Locating needs their order and their callers, which coverage.py does not keep."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

Listener = Callable[[FrameType, str, Any], None]
"""Told of each line, exception and return in one frame, as a trace function is."""


@contextmanager
def following(listener_for: Callable[[FrameType], Listener | None]) -> Iterator[None]:
    """Offers each call to `listener_for`. What runs during an import is left out, since it would not run again."""
    imports = 0

    def importing(frame: FrameType, event: str, argument: object) -> None:
        nonlocal imports
        imports -= event == "return"

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal imports
        if frame.f_code.co_name == "<module>":
            imports += 1
            return importing
        # A frame keeps its trace function when that returns None.
        return None if imports else listener_for(frame)

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
