"""What every result depends on, found without running the target or importing torch."""

import csv
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...reports.files import sha256_of
from ...reports.model import Options
from ..loading.layout import runtime_fits
from ..targets.target import Target, content_hash
from ..targets.trees import OWN_CODE
from ..weights.choice import split_model
from .needs import CURRENT, TARGET, WEIGHTS, Places, digest, within

# The libraries' own settings, many of which are read by native code. Those that the target reads are watched.
_LIBRARIES = "ATEN CUBLAS CUDA CUDNN DNNL HF HIP HYPOTHESIS KMP LD MKL NPY NVIDIA OMP ONEDNN OPENBLAS PYTORCH ROCR"
_LIBRARY_VARIABLES = re.compile(
    rf"(?!.*TOKEN$)({'|'.join(_LIBRARIES.split())}|TORCH[A-Z]*|TRANSFORMERS|TRITON|VLLM)_|PYTHON(OPTIMIZE|WARNINGS|UTF8)"
)


def _import_path() -> tuple[list[str], list[str]]:
    """A worker's import path, as the folders of Python and of installed packages, and the rest."""
    entries = [os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :] if os.path.exists(entry)]
    python = Path(sysconfig.get_path("stdlib"))
    sites = (e for e in entries if e.endswith(("/site-packages", "/dist-packages")))
    installed = [*(e for e in entries if Path(e).is_relative_to(python)), *sites]
    return list(dict.fromkeys(installed)), [entry for entry in entries if entry not in installed]


def weight_folders(options: Options) -> dict[str, str]:
    """Each folder that `--weights` names, by its anchor."""
    named = ((model, Path(text).expanduser()) for model, text in map(split_model, options.weights))
    return {f"{WEIGHTS} {model or ''}": str(folder.resolve()) for model, folder in named if folder.is_dir()}


def libraries() -> tuple[str, ...]:
    """The folders whose files `setting` stands for."""
    installed, archives = _import_path()[0], filter(re.compile(r".*/python3\d+\.zip").match, sys.path)
    # An environment's packages may be links into another.
    linked = (str(each.resolve().parent) for folder in installed for each in Path(folder).glob("*.dist-info"))
    folders = [*installed, *map(str, OWN_CODE), *archives, *linked]
    return tuple(dict.fromkeys([*folders, *map(os.path.realpath, dict.fromkeys(folders))]))


def places_of(target: Target, options: Options) -> Places:
    anchors = {TARGET: os.path.dirname(target.location), CURRENT: os.getcwd(), **weight_folders(options)}
    anchors |= {f"path {number}": entry for number, entry in enumerate(_import_path()[1])}
    root = anchors[TARGET] if target.kind in ("tree", "revision") else target.location
    # No version stands for a user's own files, wherever they lie.
    shared = tuple(folder for folder in libraries() if not (target.kind == "tree" and within(root, folder)))
    return Places(anchors, shared, target.location, root)


def identity(target: Target, options: Options) -> str:
    """All that a worker is told of a target, but for where it is and what it is called."""
    location = Path(target.location)
    declared = [os.path.relpath(file, location.parent) for file in target.declarations]
    native = options.imports != "isolated" and runtime_fits(target)
    return digest([target.engine, target.kind == "reference", target.fault, location.name, declared, native])


def _own_code() -> Iterator[object]:
    for file in sorted(file for folder in OWN_CODE for file in folder.rglob("*")):
        if file.suffix in (".py", ".txt", ".toml") and file.is_file():
            yield file.relative_to(OWN_CODE[0].parent).as_posix(), file.read_bytes()


def _installed_files(record: Path) -> Iterator[tuple[str, str]]:
    """Each file's hash as the installer recorded it, or as it is now if the file may have been edited since."""
    folder, since_ns = record.parent.parent, record.stat().st_mtime_ns
    for name, recorded, size in csv.reader(record.read_text(errors="replace").splitlines()):
        # Scripts and the installer's own notes hold the path of the environment.
        if recorded and not (name.startswith("../") or ".dist-info/" in name):
            with suppress(OSError):
                status = os.stat(f"{folder}/{name}")
                if status.st_mtime_ns > since_ns or str(status.st_size) != size:
                    recorded = "sha256=" + urlsafe_b64encode(bytes.fromhex(sha256_of(folder / name))).decode()[:-1]
                yield name, recorded


def _packages() -> Iterator[object]:
    """A version can be built twice, or edited in place, so its files count too."""
    installed, others = _import_path()
    for folder in map(Path, [*installed, *others]):
        files = [each for record in sorted(folder.glob("*.dist-info/RECORD")) for each in _installed_files(record)]
        yield from filter(None, [files, sorted(each.name for each in folder.glob("*.egg-info"))])
        if folder.name.endswith("-packages"):
            yield (names := sorted(set(os.listdir(folder)) - {"__pycache__"}))
            # What was copied or linked in has no record.
            for name in sorted(set(names) - {name.partition("/")[0] for name, _ in files}):
                yield content_hash(folder / name), name.endswith(".py") and sha256_of(folder / name)


def _hardware() -> Iterator[object]:
    yield platform.system(), platform.machine()
    text = Path("/proc/cpuinfo").read_text()
    yield sorted(set(re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", text, re.MULTILINE)))
    yield [len(list(Path("/dev").glob(name))) for name in ("nvidia[0-9]*", "kfd", "dxg")]
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=name,driver_version", "--format=csv"]
        yield subprocess.run(query, capture_output=True, check=False).stdout


def setting(options: Options, variables: Mapping[str, str]) -> dict[str, str]:
    """By the words for each part. The other options only choose among tasks, or are part of one."""
    return {
        "seamproof code": digest(_own_code()),
        "Python": digest([sys.version]),
        "installed packages": digest(_packages()),
        "hardware": digest(_hardware()),
        "--profile": options.profile,
        "--seed": str(options.seed),
        "--device": options.device or "",
        "--deploy": digest(options.deploys),
        "--imports": options.imports,
        "--min-snr": str(options.min_snr_db),
        **{f"variable {name}": digest([value]) for name, value in variables.items() if _LIBRARY_VARIABLES.match(name)},
    }
