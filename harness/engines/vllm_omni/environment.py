"""The packages that a release runs with: made once with uv, and kept in the cache.

A folder counts only once it has its seal, and is made under a lock. So an interrupt, a full disk or a second run
leaves at most a folder that the next run makes again.
"""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...cache import cache_folder, writing_cache
from ...errors import SeamproofError, scrub
from ...targets.releases import fetch_release, pip_command
from .requirements import requirements_of, vllm_for, wheel_requirements

Progress = Callable[[str], None]

# They serve a GPU's kernels, video, or the reading of a voice, and the engine imports them only to use them.
_LEFT_OUT = re.compile(
    r"vllm|torchcodec|pynvvideocodec|flashinfer.*|tilelang|nvidia-.*|fastsafetensors|instanttensor|quack-kernels|"
    r"tokenspeed-mla|humming-kernels|fa3-fwd|cosmos-guardrail|openai-whisper|s3tokenizer"
)
# A CPU build of torch does not bring Triton, whose interpreter runs the engine's kernels.
_ADDED = ("triton",)
_SEAL = "sealed"
_PLUGIN = f"{__package__}.platform"
_ENTRY_POINTS = f"""\
[vllm.platform_plugins]
seamproof = {_PLUGIN}:vllm_platform

[vllm_omni.platform_plugins]
seamproof = {_PLUGIN}:omni_platform
"""


def _needed(requirements: Iterable[Requirement]) -> list[Requirement]:
    return [each for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]


def _own_requirements(package: str) -> Iterator[Requirement]:
    yield from _needed(map(Requirement, importlib.metadata.requires(package) or ()))


def _torch_to_share(requirements: Iterable[Requirement]) -> list[importlib.metadata.Distribution]:
    """The torch that seamproof runs on, with its GPU libraries, if the release accepts it. Another takes gigabytes."""
    torch = importlib.metadata.distribution("torch")
    if not all(each.specifier.contains(torch.version, True) for each in requirements if each.name == "torch"):
        return []
    names = (each.metadata["Name"] or "" for each in importlib.metadata.distributions())
    return [torch, *map(importlib.metadata.distribution, sorted(filter(re.compile("nvidia-|cuda-").match, names)))]


def _index_settings() -> dict[str, str]:
    """uv does not read pip's settings, and releases are fetched by those."""
    listed = subprocess.run([*pip_command(), "config", "list"], capture_output=True, text=True, check=False).stdout
    indexes = sorted(re.findall(r"^(global|install|:env:)\.index-url='(.*)'$", listed, re.MULTILINE))
    return {"UV_DEFAULT_INDEX": indexes[0][1]} if indexes else {}


def _uv(*arguments: str | Path) -> None:
    variables = {**_index_settings(), **os.environ, "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    command = [sys.executable, "-m", "uv", *arguments]
    # From the root folder, so that no project's own uv settings apply.
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=variables, cwd="/")
    if done.returncode:
        cause = re.sub("[╰├─▶│]", "", re.split("error:|×", done.stderr)[-1])
        raise SeamproofError(f"the target's packages cannot be installed: {scrub(cause)}")


def _fill(folder: Path, lines: list[str], vllm: Path, shared: list[Path]) -> None:
    _uv("venv", "--no-project", "--python", sys.executable, folder)
    (wanted := folder / "requirements.txt").write_text("\n".join(lines))
    (excluded := folder / "excluded.txt").write_text("torch" if shared else "")
    _uv("pip", "install", "--python", folder, "--only-binary", ":all:", "-r", wanted, "--excludes", excluded)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for each in shared:
        (packages / each.name).symlink_to(each)
    shutil.copytree(vllm, packages, dirs_exist_ok=True)
    (plugin := packages / "seamproof_platform-0.dist-info").mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: seamproof-platform\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(_ENTRY_POINTS)


def environment_for(root: Path, progress: Progress) -> Path:
    """The interpreter for the target whose package is in `root`. Targets with the same requirements share one."""
    own = _needed(requirements_of(root))
    progress("preparing the release's environment")
    vllm = fetch_release("vllm", vllm_for(root, own), "vllm", suffix=".py")
    wanted = [*own, *_needed(wheel_requirements(vllm, "vllm") or ())]
    wanted = [each for each in wanted if not _LEFT_OUT.fullmatch(canonicalize_name(each.name))]
    torch = _torch_to_share(wanted)
    tops = {(each, file.parts[0]) for each in torch for file in each.files or () if file.parts[0] != ".."}
    shared = sorted({Path(str(each.locate_file(top))).resolve() for each, top in tops if top != "__pycache__"})
    # The release's pins decide the versions of what seamproof itself imports.
    names = (each.name for package in ("seamproof", "torch") for each in _own_requirements(package))
    lines = sorted({*map(str, wanted), *_ADDED, *(name for name in names if not re.match("nvidia-|cuda-|uv$", name))})
    key = repr([lines, vllm.name, shared, Path(sys.executable).resolve(), _ENTRY_POINTS])
    folder = cache_folder("environments") / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (folder / _SEAL).is_file():
        progress("installing the release's packages, which is done once")
        with writing_cache(), FileLock(f"{folder}.lock"):
            try:
                if not (folder / _SEAL).is_file():
                    shutil.rmtree(folder, ignore_errors=True)
                    _fill(folder, lines, vllm, shared)
                    (folder / _SEAL).touch()
            finally:
                if not (folder / _SEAL).is_file():
                    shutil.rmtree(folder, ignore_errors=True)
    return folder / "bin" / "python"
