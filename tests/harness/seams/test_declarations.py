"""Models that a target declares in its own files. The example is the manual's."""

import re
import subprocess

import pytest

from seamproof.harness.errors import SeamproofError
from seamproof.harness.targets.resolve import resolve
from support import ROOT, kinds

BLOCKS = dict(re.findall(r'title="(.+?)"\n(.*?)```', (ROOT / "docs/models.md").read_text(), re.DOTALL))


def declare(root, project=BLOCKS["models.toml"]):
    (root / "vllm_omni").mkdir(exist_ok=True)
    (root / "tests").mkdir()
    (root / "tests/my_audex.py").write_text(BLOCKS["my_audex.py"])
    (root / "pyproject.toml").write_text(project)
    return root


def test_a_change_brings_its_own_check(run, checkout):
    options = ("--examples", 0, "--jobs", 1, "--json")
    added = run("compare", "vllm-omni==0.30.0", declare(checkout.root), "-c", "*audex/seams", *options)
    own = added.result(check="my-audex/seams")
    assert (added.status, own["verdict"], own["setup"]["declaration"]) == (0, "pass", "my_audex.py")
    flush = "AudexCausalSpeechDecoderSession.flush = lambda self: ()"
    checkout.append("model_executor/models/audex/audex_code2wav.py", flush)
    assert kinds(run("check", checkout.root, "-c", "my-audex", *options).result()) == {("lost",)}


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
