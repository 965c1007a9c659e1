"""Models that a target declares in its own files. The example is the manual's."""

import subprocess

import pytest

from seamproof.harness.errors import SeamproofError
from seamproof.harness.running.run import builtin_checks
from seamproof.harness.targets.resolve import resolve
from support import declare


def test_a_declared_model_has_both_checks_of_the_whole_engine(tmp_path):
    (declare(tmp_path) / "vllm_omni/__init__.py").touch()
    own = {
        check.id: check.whole_engine for check in builtin_checks(resolve(str(tmp_path))) if check.model == "my-audex"
    }
    assert own == {"my-audex/seams": True, "my-audex/stream": True}


def test_a_revision_has_the_declarations_that_it_committed(tmp_path):
    (declare(tmp_path) / "vllm_omni/__init__.py").touch()
    for command in ("init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm one"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    (tmp_path / "tests/my_audex.py").unlink()
    (file,) = resolve(f"{tmp_path}@HEAD").declarations
    assert file.endswith("tests/my_audex.py")
    with pytest.raises(SeamproofError, match=r"no tests/my_audex\.py"):
        resolve(str(tmp_path))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("3", "must be a list"),
        ('["../other.py"]', "name a file in the tree"),
        ('["/etc/other.py"]', "name a file in the tree"),
        ('["tests"]', "name a file in the tree"),
        ('["tests/my_audex.py", "my-audex.py"]', "two files of one name"),
    ],
)
def test_a_wrong_list_is_refused(tmp_path, models, message):
    with pytest.raises(SeamproofError, match=message):
        resolve(str(declare(tmp_path, f"[tool.seamproof]\nmodels = {models}")))
