"""The target, as adapters see it inside a worker. One process holds one target."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from ...fixtures.faults import FAULTS
from ..errors import SeamproofError, Unsupported, describe
from ..registry import ENGINES
from ..targets.target import Target
from .isolated import Finder
from .layout import ARCHITECTURES, MODEL_REGISTRY, REFERENCE_MODULES, module_file, own_name, runtime_of

_REFERENCE_PACKAGE = "seamproof_reference"


class Source:
    """Modules are named from inside the engine's package, as in `model_executor.models.qwen3_omni.qwen3_omni`.

    A module is named by its usual place. One that has moved is followed through the target's model registry.
    """

    current: ClassVar["Source"]

    def __init__(self, target: Target, *, native: bool) -> None:
        Source.current, self.target = self, target
        self.is_reference = target.kind == "reference"
        self.folder = Path(target.location)
        self.package = _REFERENCE_PACKAGE if self.is_reference else self.folder.name
        native = native or (target.kind != "adapter" and not ENGINES[target.engine].isolable)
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
            remedy = "try --imports isolated" if runtime_of(self.target) else "install what it asks for"
            raise SeamproofError(f"native import failed: {describe(error)}; {remedy}") from None

    @cached_property
    def registry(self) -> dict[str, tuple[str, str]]:
        """The module and the class of each architecture that the target itself defines."""
        if not self.has(MODEL_REGISTRY):
            return {}
        models, prefix = member(self.module(MODEL_REGISTRY), "OmniModelRegistry").models, f"{self.package}."
        return {
            architecture: (model.module_name.removeprefix(prefix), model.class_name)
            for architecture, model in models.items()
            if getattr(model, "module_name", "").startswith(prefix)
        }

    def place(self, name: str) -> str:
        """Where the target keeps the module or package now. A model's folder that has gone went with its stage."""
        if name in ARCHITECTURES and ARCHITECTURES[name] in self.registry:
            return self.registry[ARCHITECTURES[name]][0]
        for usual, architecture in ARCHITECTURES.items():
            folder = usual.rpartition(".")[0]
            if f"{name}.".startswith(f"{folder}.") and not self._holds(name) and architecture in self.registry:
                return self.registry[architecture][0].rpartition(".")[0] + name.removeprefix(folder)
        return name

    def registered(self, module: str, name: str) -> Any:
        """The class `name` of `module`, under the name that the registry now has for it."""
        listed = {cls for place, cls in self.registry.values() if place == self.place(module)}
        loaded = self.module(module)
        return member(loaded, listed.pop() if len(listed) == 1 else name)

    def file(self, name: str) -> Path:
        return module_file(self.target, self.place(name))

    def _holds(self, name: str) -> bool:
        file = module_file(self.target, name)
        return file.is_file() or any(file.with_suffix("").glob("*.py"))

    def has(self, name: str) -> bool:
        """Whether the target has this module or package."""
        if self.is_reference and any(known.startswith(f"{name}.") for known in REFERENCE_MODULES):
            return True
        return self._holds(self.place(name))

    def require_any(self, what: str, *names: str) -> None:
        """Skip the check if the target neither has nor registers any of `names`. Otherwise a gap is an error."""
        places = tuple(f"{self.place(name)}." for name in names)
        if not any(map(self.has, names)) and not any(each.startswith(places) for each, _ in self.registry.values()):
            raise Unsupported(f"this target has no {what}")

    def module(self, name: str) -> ModuleType:
        file = self.file(name).relative_to(self.folder).as_posix()
        if not self.has(name):
            raise SeamproofError(f"the target has no {file}; restore it, or update seamproof if it has moved")
        try:
            return importlib.import_module(f"{self.package}.{own_name(self.target, self.place(name))}")
        except Exception as error:
            isolable = isinstance(error, ImportError) and self.imports == "native" and runtime_of(self.target)
            remedy = "install what it asks for, or try --imports isolated" if isolable else "fix that and run again"
            raise SeamproofError(f"{file} does not load: {describe(error)}; {remedy}") from None


def member(owner: object, name: str) -> Any:
    """One that a check cannot do without."""
    if hasattr(owner, name):
        return getattr(owner, name)
    where = getattr(owner, "__name__", type(owner).__name__).rpartition(".")[2]
    raise SeamproofError(f"{where} has no {name}; restore it, or update seamproof if it was renamed")


def require_signature(function: Callable[..., object], *arguments: str, **keywords: object) -> None:
    """A call that the function cannot even take is the adapter's failing, not a finding."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise unknown_signature(function, str(error)) from None


def double(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, in the place of the target's `name`. A call that it cannot take is the adapter's failing."""
    signature = inspect.signature(function)

    def call(*arguments: object, **options: object) -> Any:
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            raise SeamproofError(f"the target calls {name} in a way that seamproof does not know: {error}") from None
        return function(*arguments, **options)

    return call


def unknown_signature(function: Callable[..., object], why: str) -> SeamproofError:
    parameters = ", ".join(inspect.signature(function).parameters)
    return SeamproofError(f"seamproof does not know how to call {function.__name__}({parameters}): {why}")
