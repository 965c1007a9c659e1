"""Noting which names the target looks up in what seamproof gives it.

Code that falls back to a default hides a renamed name, and the case would then fail for no fault of the target's.
"""

from collections.abc import Mapping
from typing import Any

from ..errors import SeamproofError


class WatchedDict(dict[str, Any]):
    """It adds to `asked` each key that is looked up in it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.asked, self._given = set[str](), set(values)

    def __getitem__(self, key: str) -> Any:
        self.asked.add(str(key))
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.asked.add(str(key))
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - this is `get`

    def pop(self, key: str, *default: Any) -> Any:
        self.asked.add(str(key))
        return super().pop(key, *default)

    def require_read(self, key: str) -> None:
        """Ignoring `key` is the target's own mistake, unless it looked for another that was not there."""
        if key not in self.asked and (others := self.asked - self._given):
            raise SeamproofError(f"the target looks for {min(others)} and not for {key}; update seamproof if renamed")
