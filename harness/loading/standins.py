"""Stand-ins for imports that are not installed.

A stand-in may carry a name, an annotation, a base class or a class decorator. The moment that its value could
decide anything, it raises, so no verdict rests on one.
"""

import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn


class StandInUsed(BaseException):
    """Not an Exception, so that the target's own handlers do not swallow it."""


_importing = 0
_uses: list[str] = []


@contextmanager
def importing() -> Iterator[None]:
    """While a module's top level runs, stand-ins may be called and looked into, and give more stand-ins."""
    global _importing
    _importing += 1
    try:
        yield
    finally:
        _importing -= 1


def _refuse(name: str) -> NoReturn:
    package = name.partition(".")[0]
    _uses.append(f"the target needs the value of {name}, which is not installed; install {package} and run again")
    raise StandInUsed(_uses[-1])


def raise_if_used() -> None:
    """Catches the uses that a bare `except:` in the target hid."""
    if _uses:
        raise StandInUsed(_uses[0])


def forget_uses() -> None:
    _uses.clear()


class StandInBase:
    """What a stand-in becomes as a base class. It brings no behaviour."""

    def __init_subclass__(cls, **options: object) -> None:
        pass

    def __class_getitem__(cls, item: object) -> type:
        return cls


def _decorated(cls: Any, name: str) -> Any:
    """The real decorator may give a class its constructor."""

    def new(own: Any, *arguments: object, **options: object) -> object:
        if (arguments or options) and own.__init__ is object.__init__:
            _refuse(name)
        return object.__new__(own)

    if cls.__init__ is object.__init__ and cls.__new__ is object.__new__:
        cls.__new__ = staticmethod(new)
    return cls


class StandIn:
    def __init__(self, name: str) -> None:
        self._standing_for = name

    def _derive(self, suffix: str) -> "StandIn":
        if not _importing:
            _refuse(self._standing_for + suffix)
        return StandIn(self._standing_for + suffix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name, name=name, obj=self)
        return self._derive(f".{name}")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self._derive("")
        if len(arguments) == 1 and not options:
            if inspect.isclass(arguments[0]):
                return _decorated(arguments[0], self._standing_for)
            if inspect.isfunction(arguments[0]):
                # What the real decorator does to a call is unknown, so the function may exist but not run.
                return functools.wraps(arguments[0])(lambda *_, **__: _refuse(self._standing_for))
        return result

    def __getitem__(self, other: object) -> "StandIn":
        return self._derive("")

    __or__ = __ror__ = __getitem__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        name = self._standing_for

        def construct(instance: object, *arguments: object, **options: object) -> None:
            if arguments or options:
                _refuse(name)

        return (type(name.rpartition(".")[2], (StandInBase,), {"__init__": construct}),)

    def __instancecheck__(self, instance: object) -> bool:
        # Nothing here can be an instance of a class that is not here.
        return False

    def __eq__(self, other: object) -> bool:
        return self is other if _importing else _refuse(self._standing_for)

    def __hash__(self) -> int:
        return id(self) if _importing else _refuse(self._standing_for)

    def __repr__(self) -> str:
        return f"<stand-in for {self._standing_for}>"

    def _value(self, *arguments: object) -> NoReturn:
        _refuse(self._standing_for)

    def __bool__(self) -> bool:
        # A type variable asks whether it has a bound, which is only an annotation.
        if sys._getframe(1).f_globals.get("__name__") != "typing":
            self._value()
        return True

    __int__ = __index__ = __float__ = __len__ = __iter__ = __contains__ = __str__ = __enter__ = _value
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = __exit__ = _value
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _value


class Partial(StandIn):
    """A stand-in on which a few attributes work."""

    def __init__(self, name: str, **working: object) -> None:
        super().__init__(name)
        vars(self).update(working)


class StandInModule(types.ModuleType):
    """A missing module. `working` maps full names to the few things in it that must behave."""

    def __init__(self, name: str, working: Mapping[str, object]) -> None:
        super().__init__(name)
        self._working = working

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith("__version"):
            raise AttributeError(name)
        full_name = f"{self.__name__}.{name}"
        if full_name in self._working:
            return self._working[full_name]
        if any(known.startswith(f"{full_name}.") for known in self._working):
            return StandInModule(full_name, self._working)
        return StandIn(full_name)
