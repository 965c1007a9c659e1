import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from seamproof.harness.engines.vllm_omni import environment
from seamproof.harness.engines.vllm_omni.requirements import requirements_of, vllm_for
from seamproof.harness.errors import SeamproofError


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A checkout with a cache of its own, on a vLLM that requires nothing."""
    monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path / "cache"))
    vllm = write(tmp_path / "vllm", {"vllm-0.30.0.dist-info/METADATA": "Name: vllm\n"})
    monkeypatch.setattr(environment, "fetch_release", lambda *release, suffix: vllm)
    return write(tmp_path / "tree", {"requirements/common.txt": "vllm==0.30.*\neinops\n"})


def made(tree):
    return [each for each in (tree.parent / "cache/environments").iterdir() if each.is_dir()]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_checkout_has_the_requirements_that_it_lists(tmp_path, saved):
    files = {
        "requirements/cuda.txt": saved("-r common.txt\n--extra-index-url x\nonnxruntime>=1.23  # why\n"),
        "requirements/common.txt": saved("# Shared.\ntransformers >=5.13, \\\n  <5.15\n\n"),
        "docker/Dockerfile.ci": "ARG VLLM_BASE_IMAGE=vllm/vllm-openai\nARG VLLM_BASE_TAG=v0.31.0\n",
    }
    found = requirements_of(write(tmp_path, files))
    assert list(map(str, found)) == ["transformers<5.15,>=5.13", "onnxruntime>=1.23"]
    assert vllm_for(tmp_path, found) == "0.31.*"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no requirements/common.txt"),
        ({"requirements/common.txt": "two words"}, "'two words', which is no requirement"),
        ({"requirements/common.txt": "-r common.txt"}, "missing or includes itself"),
        ({"requirements/common.txt": "einops"}, "does not say which vLLM"),
    ],
)
def test_requirements_that_cannot_be_read_name_the_cause(tmp_path, files, cause):
    with pytest.raises(SeamproofError, match=cause):
        vllm_for(tmp_path, requirements_of(write(tmp_path, files)))


def test_requirements_that_cannot_be_met_give_one_line_and_leave_nothing(tree):
    write(tree, {"requirements/common.txt": "vllm==0.30.*\neinops<0.7\neinops>0.8\n"})
    with pytest.raises(SeamproofError, match=r"^the target's packages cannot be installed: .*einops.*$"):
        environment.environment_for(tree, len)
    assert made(tree) == []


@pytest.mark.parametrize(
    ("stop", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), SeamproofError)]
)
def test_an_interrupt_or_a_full_disk_leaves_no_environment(tree, monkeypatch, stop, raised):
    def fill(folder, *rest):
        folder.mkdir()
        raise stop

    monkeypatch.setattr(environment, "_fill", fill)
    with pytest.raises(raised):
        environment.environment_for(tree, len)
    assert made(tree) == []


def test_runs_at_once_make_one_environment_and_a_killed_one_is_made_again(tree, monkeypatch):
    fills = []
    monkeypatch.setattr(environment, "_fill", lambda folder, *rest: fills.append(folder.mkdir()))
    with ThreadPoolExecutor(4) as runs:
        (python,) = set(runs.map(lambda _: environment.environment_for(tree, len), range(4)))
    assert len(fills) == 1
    (python.parent.parent / "sealed").unlink()
    assert (environment.environment_for(tree, len), len(fills)) == (python, 2)
    write(tree, {"requirements/common.txt": "vllm==0.30.*\neinops<0.9\n"})
    assert environment.environment_for(tree, len) != python
