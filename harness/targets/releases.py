"""Fetching a release with pip, so that the user's index settings apply."""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..errors import SeamproofError, scrub
from .archives import cached, unpack_wheel

_TIME_LIMIT_SECONDS = 600


class NoIndex(SeamproofError):
    """No package index answered, or none has the engine at all."""


def pip_command() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip") or shutil.which("pip3"):
        return [program]
    raise NoIndex("fetching a release needs pip; install it, or pass a wheel or a source tree")


def _download(requirement: str, into: Path) -> Path:
    options = (
        "--no-deps --only-binary=:all: --ignore-requires-python --no-input --disable-pip-version-check --retries 1"
    )
    command = [*pip_command(), "download", *options.split(), "--dest", str(into), requirement]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIME_LIMIT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise NoIndex(f"the package index did not deliver {requirement} in time; try again, or pass a wheel") from None
    if not done.returncode and (wheel := next(into.glob("*.whl"), None)):
        return wheel
    offered = re.search(r"from versions: ([^)]*)\)", done.stderr)
    if offered and offered[1] != "none":
        latest = ", ".join(offered[1].split(", ")[-10:])
        raise SeamproofError(f"there is no release {requirement}; the package index has {latest}")
    if offered or "No matching distribution" in done.stderr:
        raise NoIndex(f"no package index offers {requirement}; check the network and pip's settings, or pass a wheel")
    cause = scrub(done.stderr.strip().rpartition("\n")[2])
    raise NoIndex(f"pip could not fetch {requirement} ({cause}); check pip's settings, or pass a wheel")


def fetch_release(engine: str, version: str, *packages: str, suffix: str = "") -> Path:
    """The cached folder that holds the engine's package, or `packages`. Nothing is installed, and no script runs.

    `version` may be a series, as in `0.30.*`. With `suffix`, only the files whose names end so are kept.
    """

    def fill(into: Path) -> None:
        with tempfile.TemporaryDirectory() as downloads:
            unpack_wheel(_download(f"{engine}=={version}", Path(downloads)), into, packages, suffix=suffix)

    return cached("release-files", "-".join([engine, version.replace("*", "x"), *packages]), fill)
