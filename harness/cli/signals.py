"""SIGINT and SIGTERM both interrupt a command, and are remembered, since a command may go on to save what it has."""

import signal
import threading

received = threading.Event()


def _interrupt(*signal_and_frame: object) -> None:
    received.set()
    raise KeyboardInterrupt


def install() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    # A shell's background job is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
