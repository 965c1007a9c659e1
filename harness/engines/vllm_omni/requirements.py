"""What a vllm-omni target asks to have installed: its own requirements, and the vLLM release that it is built on."""

import re
from collections.abc import Iterator
from email import message_from_bytes
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ...errors import SeamproofError
from ...targets.releases import fetch_release

# Where a tree says which release series it belongs to: the file that a build writes, or the image that it builds on.
_VERSION = "vllm_omni/_version.py", r"version = ['\"]([^'\"]+)"
_IMAGE = "docker/Dockerfile*", r"vllm[\w/-]*:v(\d+\.\d+)|VLLM_BASE_TAG=v(\d+\.\d+)"
_LISTS = ("requirements/cuda.txt", "requirements/common.txt")


def _parsed(line: str, where: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise SeamproofError(f"{where} has {line!r}, which is no requirement; correct it") from None


def wheel_requirements(root: Path, package: str = "vllm_omni") -> list[Requirement] | None:
    """Those of the wheel that was unpacked in `root`, if one was."""
    for file in root.glob(f"{package}-*.dist-info/METADATA"):
        return [_parsed(line, file.name) for line in message_from_bytes(file.read_bytes()).get_all("Requires-Dist", [])]
    return None


def _listed(file: Path, within: tuple[Path, ...] = ()) -> Iterator[Requirement]:
    if not file.is_file() or file in within:
        raise SeamproofError(f"the target's requirements include {file.name}, which is missing or includes itself")
    for line in file.read_text("utf-8-sig", errors="replace").replace("\\\n", "").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line):
            yield from _listed((file.parent / included[1]).resolve(), (*within, file))
        elif line and not line.startswith("-"):
            yield _parsed(line, f"requirements/{file.name}")


def _stated(root: Path, files: str, pattern: str) -> str | None:
    found = (re.search(pattern, file.read_text(errors="replace")) for file in sorted(root.glob(files)))
    return next((match[match.lastindex or 0] for match in found if match), None)


def requirements_of(root: Path) -> list[Requirement]:
    """`root` holds the package. A copy of a release's package has the requirements of that release."""
    if (found := wheel_requirements(root)) is not None:
        return found
    for name in _LISTS:
        if (root / name).is_file():
            return list(_listed((root / name).resolve()))
    if version := _stated(root, *_VERSION):
        return wheel_requirements(fetch_release("vllm-omni", version)) or []
    raise SeamproofError(f"the target has no {_LISTS[1]}, so its packages are unknown; check the whole repository")


def vllm_for(root: Path, requirements: list[Requirement]) -> str:
    """The version of vLLM that fits. Unless the target pins one, that is the series of its own version."""
    stated = (bound for each in requirements if each.name.lower() == "vllm" for bound in each.specifier)
    if pinned := [bound.version for bound in stated if bound.operator == "=="]:
        return pinned[0]
    if version := _stated(root, *_IMAGE) or _stated(root, *_VERSION):
        return ".".join([*version.split(".")[:2], "*"])
    raise SeamproofError(f"the target does not say which vLLM it needs; add a line such as vllm==0.30.* to {_LISTS[1]}")
