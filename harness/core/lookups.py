"""Noting which names the target looks up in what seamproof gives it.

Code that falls back to a default hides a renamed name, and the case would then fail for no fault of the target's.
"""

from collections.abc import Mapping
from typing import Any

from ..errors import SeamproofError
from .blame import Double


class Noting(dict[str, Any]):
    """It adds to `asked` the full name of each key that is looked up in it, or in a section of it."""

    def __init__(self, values: Mapping[str, Any], asked: set[str] | None = None, section: str = "") -> None:
        super().__init__(values)
        self.asked, self._section, self._given = set() if asked is None else asked, section, set(values)
        self.update({k: Noting(v, self.asked, f"{section}{k}.") for k, v in values.items() if isinstance(v, Mapping)})

    def __getitem__(self, key: str) -> Any:
        self.asked.add(f"{self._section}{key}")
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(f"{self._section}{key}")
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - this is `get`

    def pop(self, key: str, *default: Any) -> Any:
        self.asked.add(f"{self._section}{key}")
        return super().pop(key, *default)

    def require_read(self, key: str) -> None:
        """Ignoring `key` is the target's own mistake, unless it looked for another that was not there."""
        if key not in self.asked and (others := self.asked - self._given):
            raise SeamproofError(f"the target looks for {min(others)} and not for {key}; update seamproof if renamed")


class Noted(Double):
    """A double that remembers which of its attributes were read."""

    def __getattribute__(self, name: str) -> Any:
        super().__getattribute__("__dict__").setdefault("_read", set()).add(name)
        return super().__getattribute__(name)


def require_read(double: Noted, name: str, reader: str) -> None:
    if name not in vars(double)["_read"]:
        raise SeamproofError(f"{reader} does not read {name}; update seamproof if it was renamed")
