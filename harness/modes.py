"""The base of seamproof's dispatch modes."""

from torch.utils._python_dispatch import TorchDispatchMode


class Mode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operation imports torch.compile, which takes seconds.
        return False
