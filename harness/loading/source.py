"""The target, as adapters see it inside a worker. One process holds one target."""

import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ...fixtures.faults import FAULTS
from ..errors import SeamproofError, Unsupported, describe
from ..targets.target import Target
from .isolated import Finder
from .layout import REFERENCE_MODULES, module_file, own_name

_REFERENCE_PACKAGE = "seamproof_reference"


def runtime_fits(target: Target) -> bool:
    """Whether vLLM is installed, in the release series that the target was built for if that is known."""
    if target.engine != "vllm-omni" or target.kind == "reference" or importlib.util.find_spec("vllm") is None:
        return False
    try:
        installed = importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        return False
    return target.version is None or installed.split(".")[:2] == target.version.split(".")[:2]


class Source:
    """Modules are named from inside the engine's package, as in `model_executor.models.qwen3_omni.qwen3_omni`."""

    def __init__(self, target: Target, *, native: bool) -> None:
        self.target = target
        self.is_reference = target.kind == "reference"
        self.folder = Path(target.location)
        self.package = _REFERENCE_PACKAGE if self.is_reference else self.folder.name
        # transformers needs no runtime that might be missing.
        native = native or target.engine == "transformers"
        self.imports = "native" if native or target.kind == "adapter" else "isolated"
        if native:
            self._import_natively()
        elif target.kind != "adapter":
            sys.meta_path.insert(0, Finder(self.package, self.folder))
        if target.fault:
            fault = FAULTS[target.fault]
            module = importlib.import_module(f"{self.package}.{fault.module}")
            setattr(module, fault.function, fault.plant(getattr(module, fault.function)))

    def _import_natively(self) -> None:
        # A release in the cache is ours to keep bytecode for. A user's tree is not.
        sys.dont_write_bytecode = self.target.kind == "tree"
        spec = importlib.util.spec_from_file_location(self.package, self.folder / "__init__.py")
        assert spec is not None
        assert spec.loader is not None
        try:
            sys.modules[self.package] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except Exception as error:
            remedy = "try --imports isolated" if self.target.engine == "vllm-omni" else "install what it asks for"
            raise SeamproofError(f"native import failed: {describe(error)}; {remedy}") from None

    def file(self, name: str) -> Path:
        return module_file(self.target, name)

    def has(self, name: str) -> bool:
        """Whether the target has this module or package."""
        if self.is_reference and any(known.startswith(f"{name}.") for known in REFERENCE_MODULES):
            return True
        return self.file(name).is_file() or any(self.file(name).with_suffix("").glob("*.py"))

    @cached_property
    def nests_metadata(self) -> bool:
        """Whether a request's metadata travels under "meta", and not beside its codes."""
        return self.is_reference or self.has("data_entry_keys")

    def require_any(self, what: str, *names: str) -> None:
        """Skip the check if the target has none of `names`. With one of them there, anything missing is an error."""
        if not any(map(self.has, names)):
            raise Unsupported(f"this target has no {what}")

    def module(self, name: str) -> ModuleType:
        file = self.file(name).relative_to(self.folder).as_posix()
        if not self.has(name):
            raise SeamproofError(f"the target has no {file}; restore it, or update seamproof if it has moved")
        try:
            return importlib.import_module(f"{self.package}.{own_name(self.target, name)}")
        except Exception as error:
            isolable = isinstance(error, ImportError) and self.imports == "native" and self.target.engine == "vllm-omni"
            remedy = "install what it asks for, or try --imports isolated" if isolable else "fix that and run again"
            raise SeamproofError(f"{file} does not load: {describe(error)}; {remedy}") from None


def member(owner: object, name: str) -> Any:
    """A class, function or method that a check cannot do without."""
    if not hasattr(owner, name):
        where = getattr(owner, "__name__", type(owner).__name__).rpartition(".")[2]
        raise SeamproofError(f"{where} has no {name}; restore it, or update seamproof if it was renamed")
    return getattr(owner, name)


def require_signature(function: Callable[..., object], *arguments: str, **keywords: object) -> None:
    """A call that the function cannot even take is the adapter's failing, not a finding."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise unknown_signature(function, str(error)) from None


def unknown_signature(function: Callable[..., object], why: str) -> SeamproofError:
    parameters = ", ".join(inspect.signature(function).parameters)
    return SeamproofError(f"seamproof does not know how to call {function.__name__}({parameters}): {why}")
