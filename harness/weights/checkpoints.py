from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    repository: str
    revision: str
    prefix: str
    wanted: str = ".*"


def load_checkpoint(*a):
    raise NotImplementedError
