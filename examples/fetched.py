"""Other people's packages for the examples. In your own project the package is installed, and you only import it."""

import atexit
from contextlib import ExitStack

from seamproof.harness.loading.borrowed import borrowed

_FETCHED = ExitStack()
atexit.register(_FETCHED.close)


def fetch(package, distribution, version):
    """Let `package` be imported from its wheel, unchanged, without installing it or what it depends on."""
    _FETCHED.enter_context(borrowed(package, distribution, version))
