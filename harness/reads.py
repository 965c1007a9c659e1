"""How a check that runs the target in another process says what its result depends on, so that it can be reused.

    with accounted():
        engine = subprocess.Popen(...)
    ...
    depends_on(files_that_the_engine_read)

Without `accounted`, a result for which a program was started or a socket was connected is never reused.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

READ_EVENT = "seamproof.read"
is_accounted = ContextVar("is_accounted", default=False)


@contextmanager
def accounted() -> Iterator[None]:
    """The programs and connections that this thread starts meanwhile read only what `depends_on` is told of.

    What it reads of the environment still counts. So give a program the variables that it needs by name: a copy of
    `os.environ` makes a result depend on them all, and one that is inherited is not seen.
    """
    token = is_accounted.set(True)
    try:
        yield
    finally:
        is_accounted.reset(token)


def depends_on(paths: Iterable[str | os.PathLike[str]]) -> None:
    """The present model's results depend on the content of these files, by their absolute paths.

    They then depend on the names of all the package's files too, so what was listed or not found needs no mention.
    Nor do data files: only source and text, such as `.py` and `.yaml`. Call it in each task, before the task ends.
    """
    sys.audit(READ_EVENT, [os.fspath(path) for path in paths])
