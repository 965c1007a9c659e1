"""A full disk, the limits that a test may set, and what the GitHub Action installs."""

import errno
import os
import subprocess
import sys

import pytest

from seamproof.harness.cli.output import print_error
from seamproof.harness.core.blame import raised
from seamproof.harness.errors import SeamproofError
from seamproof.harness.testing import checks
from support import GRAPH, ROOT


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_one_clear_line_and_never_the_targets_fault(capsys, number):
    error = OSError(number, os.strerror(number), "/any/file")
    print_error(error)
    assert capsys.readouterr().err.startswith("error: a disk is full; free some space")
    with pytest.raises(SeamproofError, match="a disk is full"):
        raised(error, ())


def test_a_test_sets_its_own_time_limit(tmp_path):
    (file := tmp_path / "slow.py").write_text(
        "import time\n"
        "from seamproof.harness.adapter import Codec, producer_check\n"
        "CODEC = Codec(codebooks=1, codebook_size=8, hop_samples=8)\n"
        "CHECKS = [producer_check('slow/chunks', lambda chunking: time.sleep(50), CODEC)]\n"
    )
    (check,) = checks(file, jobs=2, timeout=3)
    with pytest.raises(pytest.fail.Exception, match="no progress for 3 s"):
        check.run()


@pytest.mark.parametrize("option", [{"jobs": 0}, {"timeout": -1}, {"imports": "all"}], ids=str)
def test_a_limit_out_of_range_is_refused(option):
    with pytest.raises(SeamproofError, match=next(iter(option))):
        checks("reference", **option)


def test_a_test_takes_a_deploy_file(tmp_path):
    with pytest.raises(SeamproofError, match="there is no deploy file"):
        checks("reference", deploy=tmp_path / "absent.yaml")


def test_a_test_stores_no_absolute_path(tmp_path):
    (check,) = checks("reference", check=GRAPH, method="trace", examples=0, weights=f"personaplex={tmp_path}")
    check.run(tmp_path / "run")
    assert str(tmp_path) not in (tmp_path / "run" / "result.json").read_text()


def test_the_action_pins_what_is_missing_and_takes_torch_for_the_cpu(tmp_path):
    """This `python` has only numpy, and shows what it was asked to install."""
    (tmp_path / "numpy-1.26.0.dist-info").mkdir()
    (tmp_path / "python").write_text(
        f'#!/bin/sh\n[ "$1" = - ] && exec {sys.executable} -S "$@"\necho "$@"\n'
        'for word; do [ "$last" = --constraint ] && cat "$word"; last=$word; done; exit 0\n'
    )
    (tmp_path / "python").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "PYTHONPATH": str(tmp_path)}
    said = subprocess.check_output(["bash", ROOT / "scripts/install.sh"], env=environment, text=True)
    backend = "auto" if os.path.exists("/usr/bin/nvidia-smi") else "cpu"
    assert (f"--torch-backend {backend}" in said, "\ntorch==" in said, "numpy==" in said) == (True, True, False)
