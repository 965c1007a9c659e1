"""Every way of naming a target."""

import hashlib
import importlib.metadata
import importlib.util
import re
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ... import fixtures
from ...fixtures.faults import FAULTS
from ...reports.files import sha256_of
from ..errors import SeamproofError
from ..registry import PACKAGES
from .archives import cached, check_out_project, unpack_revision, unpack_wheel
from .declarations import declared_files
from .releases import fetch_release
from .target import Kind, Target, content_hash
from .trees import project_of

FORMS = "vllm-omni==VERSION, a wheel, a source tree, PATH@REV, installed, reference, an adapter file, or FILE.py@REV"


def storable(path: str) -> str:
    """A path as results may hold it: as typed if it is relative, and its last name if not."""
    return Path(path).name if Path(path).is_absolute() else path


def _from_top(folder: Path) -> str:
    """The way to a folder from the top of its git repository, or else from the current folder."""
    folder = folder.resolve()
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), Path.cwd())
    return "/".join(folder.relative_to(top).parts) if folder.is_relative_to(top) and top != top.parent else ""


def _package_in(
    root: Path, *, label: str, spec: str, kind: Kind, version: str | None = None, folder: str = ""
) -> Target:
    for engine, package in PACKAGES.items():
        if (root / package).is_dir():
            location = (root / package).resolve()
            return Target(
                label=label,
                spec=spec,
                kind=kind,
                engine=engine,
                location=str(location),
                sha256=content_hash(location),
                version=version,
                folder=folder,
                declarations=declared_files(root) if kind in ("tree", "revision") else (),
            )
    raise SeamproofError(
        f"{root} holds no vllm_omni/, nor another engine; pass the folder that holds the engine's package"
    )


def _release(name: str, version: str) -> Target:
    engine = canonicalize_name(name.strip())
    if engine not in PACKAGES:
        raise SeamproofError(f"there are no checks for {name!r}; the engines are {', '.join(PACKAGES)}")
    try:
        version = str(Version(version))
    except InvalidVersion:
        raise SeamproofError(f"{version!r} is not one exact version; write it as in {engine}==0.30.0") from None
    root = fetch_release(engine, version)
    return _package_in(root, label=f"{engine} {version}", spec=f"{engine}=={version}", kind="release", version=version)


def _wheel(path: Path, spec: str) -> Target:
    try:
        version: str | None = str(parse_wheel_filename(path.name)[1])
    except (InvalidWheelFilename, InvalidVersion):
        version = None
    root = cached("wheel-files", sha256_of(path)[:32], lambda into: unpack_wheel(path, into))
    return _package_in(root, label=path.name, spec=storable(spec), kind="wheel", version=version)


def _installed() -> Target:
    found = importlib.util.find_spec("vllm_omni")
    if not (found and found.submodule_search_locations):
        raise SeamproofError("vllm-omni is not installed in this environment; install it, or name a release or a tree")
    try:
        version: str | None = importlib.metadata.version("vllm-omni")
    except importlib.metadata.PackageNotFoundError:
        version = None
    root = Path(next(iter(found.submodule_search_locations))).parent
    label = " ".join(filter(None, ["installed vllm-omni", version]))
    return _package_in(root, label=label, spec="installed", kind="installed", version=version)


def _reference(spec: str) -> Target:
    fault = spec.partition(":")[2] or None
    if spec != "reference" and fault not in FAULTS:
        raise SeamproofError(f"the reference has no planted fault {fault!r}; it has {', '.join(FAULTS)}")
    location = Path(fixtures.__file__).with_name("reference")
    digest = content_hash(location)
    if fault:
        digest = hashlib.sha256(f"{digest}:{fault}".encode()).hexdigest()
    return Target(
        label=spec, spec=spec, kind="reference", engine="vllm-omni", location=str(location), sha256=digest, fault=fault
    )


def _file(path: Path, spec: str) -> Target:
    if path.suffix == ".whl":
        return _wheel(path, spec)
    if path.suffix != ".py":
        raise SeamproofError(f"{spec} is neither a wheel nor an adapter file; a target is {FORMS}")
    location, digest = str(path.resolve()), sha256_of(path)
    return Target(
        label=path.name,
        spec=storable(spec),
        kind="adapter",
        engine="adapter",
        location=location,
        sha256=digest,
        folder=_from_top(path.resolve().parent),
        root=str(project_of(path.resolve())),
    )


def _adapter_at(path: Path, revision: str, spec: str) -> Target:
    path = path.resolve()
    if (top := next((each for each in path.parents if (each / ".git").exists()), None)) is None:
        raise SeamproofError(f"{spec} is in no git repository, so it has no revision {revision}")
    root, commit = check_out_project(top, revision)
    if not (file := root / path.relative_to(top)).is_file():
        raise SeamproofError(f"revision {revision} has no {path.relative_to(top)}; commit it, or name a later revision")
    return replace(
        _file(file, spec),
        label=f"{path.name}@{commit[:10]}",
        spec=f"{storable(spec)}@{commit}",
        folder=_from_top(path.parent),
        root=str(root),
        work_tree=str(top),
    )


def resolve(spec: str) -> Target:
    """Find or fetch the target's files. `installed` and `reference` are words; `./reference` is a folder."""
    if spec == "installed":
        return _installed()
    if spec.partition(":")[0] == "reference":
        return _reference(spec)
    path = Path(spec).expanduser()
    try:
        if spec and path.is_dir():
            root = path.resolve()
            if root.name in PACKAGES.values() and not (root / root.name).is_dir() and (root / "__init__.py").is_file():
                root = root.parent
            return _package_in(root, label=root.name, spec=storable(spec), kind="tree", folder=_from_top(root))
        if path.is_file():
            return _file(path, spec)
        for at in (match.start() for match in re.finditer("@", spec)):
            repository, revision = Path(spec[:at]).expanduser(), spec[at + 1 :]
            if at and repository.is_dir():
                root, commit = unpack_revision(repository, revision)
                label = f"{repository.resolve().name}@{commit[:10]}"
                return _package_in(
                    root,
                    label=label,
                    spec=f"{storable(spec[:at])}@{commit}",
                    kind="revision",
                    folder=_from_top(repository),
                )
            if repository.suffix == ".py":
                return _adapter_at(repository, revision, spec[:at])
    except OSError as error:
        raise SeamproofError(f"cannot read {spec}: {error.strerror}") from None
    if "==" in spec:
        return _release(*spec.split("==", 1))
    raise SeamproofError(f"no such target: {spec!r}; a target is {FORMS}")
