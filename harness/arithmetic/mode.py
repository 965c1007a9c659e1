"""Running unmodified torch code in shape-free arithmetic."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ..devices import out_of_memory
from ..errors import SeamproofError
from ..modes import Mode
from .operations import AS_THEY_ARE, RULES, Rule
from .sums import NotShapeFree

_COMPOSED = torch._C.DispatchKey.CompositeImplicitAutograd

_active = False
_refusals: list[SeamproofError] = []


def refuse(what: str) -> NoReturn:
    _refusals.append(SeamproofError(f"{what} is not known to be shape-free; use --arithmetic native for this decoder"))
    raise _refusals[-1]


def is_shape_free() -> bool:
    return _active


def _has_floats(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, list | tuple) and any(map(_has_floats, value))


@cache
def _treatment(func: Any) -> tuple[bool, Rule | None, bool]:
    """Whether an operation runs as it is, its rule if it has one, and whether it writes to its first argument."""
    if func.namespace != "aten":
        return False, None, False
    name = func.overloadpacket.__name__
    in_place, name = name.endswith("_") and not name.endswith("__"), name.removesuffix("_")
    rule = RULES.get(f"{name}.{func._overloadname}") or RULES.get(name)
    return not rule and (name in AS_THEY_ARE or func.is_view or torch.Tag.inplace_view in func.tags), rule, in_place


def _by_rule(rule: Rule, in_place: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.pop("out", None)
    result = rule(*args, **kwargs)
    if in_place:
        return args[0].copy_(result)
    return result if out is None else out.resize_(result.shape).copy_(result)


@contextmanager
def _without_libraries() -> Iterator[None]:
    """With oneDNN or cuDNN at hand, torch would run a recurrent layer as one opaque kernel."""
    libraries: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    with ExitStack() as restore:
        for library in libraries:
            restore.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        yield


class _ShapeFree(Mode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        as_it_is, rule, in_place = _treatment(func)
        if as_it_is or not _active:
            return func(*args, **kwargs)
        if not _has_floats([*args, *kwargs.values()]) and not _has_floats(result := func(*args, **kwargs)):
            return result
        if rule:
            try:
                return _by_rule(rule, in_place, args, dict(kwargs))
            except NotShapeFree as limit:
                refuse(f"{func.overloadpacket} {limit}")
            except (RuntimeError, TypeError, IndexError, ValueError) as error:
                if out_of_memory(error):
                    raise
                # The exception is the target's only if torch's own kernel raises too.
                func(*args, **kwargs)
                refuse(f"{func.overloadpacket} with these arguments")
        if not func.has_kernel_for_dispatch_key(_COMPOSED):
            refuse(str(func.overloadpacket))
        with self, _without_libraries():
            return func._op_dk(_COMPOSED, *args, **kwargs)


def is_watched() -> bool:
    """Whether this thread's operations would be made shape-free."""
    return any(isinstance(mode, _ShapeFree) for mode in _get_current_dispatch_mode_stack())


@contextmanager
def _switched(active: bool) -> Iterator[None]:
    global _active
    before, _active = _active, active
    try:
        yield
    finally:
        _active = before


@contextmanager
def shape_free() -> Iterator[None]:
    """In this block every operation is shape-free or an error, which is raised even if the code in it swallows it."""
    known, fused = len(_refusals), torch.backends.mha.get_fastpath_enabled()
    # Otherwise torch's own transformer layers would each be one opaque kernel.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # Outside inference mode, torch would pick a kernel by shape before the operation got here.
        with torch.inference_mode(), _switched(True), _ShapeFree():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        refused, _refusals[known:] = _refusals[known:], []
        if refused:
            raise refused[0] from None


@contextmanager
def natively() -> Iterator[None]:
    """For what gives no bits that are compared: a float64 reference, or the warm-up and capture of a graph."""
    with _switched(False):
        yield
