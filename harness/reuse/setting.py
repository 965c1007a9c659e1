"""What every result depends on, found without running the target or importing torch."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...reports.model import Options
from ..loading.layout import runtime_fits
from ..targets.target import Target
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
    installed = [e for e in entries if Path(e).is_relative_to(python) or any(Path(e).glob("*.dist-info"))]
    return installed, [entry for entry in entries if entry not in installed]


def weight_folders(options: Options) -> dict[str, str]:
    """Each folder that `--weights` names, by its anchor."""
    named = ((model, Path(text).expanduser()) for model, text in map(split_model, options.weights))
    return {f"{WEIGHTS} {model or ''}": str(folder.resolve()) for model, folder in named if folder.is_dir()}


def libraries() -> tuple[str, ...]:
    """The folders whose files `setting` stands for."""
    folders = [*_import_path()[0], *map(str, OWN_CODE)]
    return tuple(dict.fromkeys([*folders, *map(os.path.realpath, folders)]))


def places_of(target: Target, options: Options) -> Places:
    anchors = {TARGET: os.path.dirname(target.location), CURRENT: os.getcwd(), **weight_folders(options)}
    anchors |= {f"path {number}": entry for number, entry in enumerate(_import_path()[1])}
    # No version stands for a user's own files, wherever they lie.
    own = target.kind in ("tree", "adapter")
    return Places(anchors, tuple(folder for folder in libraries() if not (own and within(anchors[TARGET], folder))))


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


def _packages() -> Iterator[object]:
    """A version can be built twice, so each package's list of its files' hashes counts too."""
    installed, others = _import_path()
    yield [sorted(each.name for each in Path(entry).glob("*.egg-info")) for entry in others]
    for folder in map(Path, installed):
        yield sorted(set(os.listdir(folder)) - {"__pycache__"})
        for record in sorted(folder.glob("*.dist-info/RECORD")):
            # Scripts and the installer's own notes hold the path of the environment.
            lines = record.read_bytes().splitlines()
            yield digest(line for line in lines if not (line.startswith(b"../") or b".dist-info/" in line))


def _hardware() -> Iterator[object]:
    yield platform.system(), platform.machine()
    with suppress(OSError):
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
        "--imports": options.imports,
        "--min-snr": str(options.min_snr_db),
        **{f"variable {name}": digest([value]) for name, value in variables.items() if _LIBRARY_VARIABLES.match(name)},
    }
