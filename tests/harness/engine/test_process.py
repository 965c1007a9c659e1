"""What an exception in the engine's process comes back as."""

import errno
from unittest.mock import Mock

import pytest

from seamproof.harness.engines.vllm_omni.engine.process import _outcome


@pytest.mark.parametrize(("number", "kind"), [(errno.ENOSPC, "error"), (errno.ENOENT, "fault")])
def test_a_full_disk_is_not_the_engines_fault(number, kind):
    assert _outcome(Mock(side_effect=OSError(number, "it went wrong")))[0] == kind
