"""Reading a producer's payloads the way that its consumer does."""

from collections.abc import Callable
from typing import Any, Literal

import torch

from ...oracles.frames import Chunk
from ...oracles.mismatch import Kind
from ...oracles.stream import Parcel
from ...oracles.stream_cases import Settings
from ..errors import SeamproofError
from .stream_talker import Codes, as_frames

Reader = Callable[[Any, Settings], Chunk]
Order = Literal["by-codebook", "by-frame"]


class Unreadable(Exception):
    """The payload contradicts itself, so its consumer cannot play it."""

    def __init__(self, kind: Kind, summary: str) -> None:
        super().__init__(summary)
        self.kind = kind


def meta(payload: Any, name: str) -> Any:
    return getattr(payload.meta, name, None)


def codes_of(payload: Any) -> torch.Tensor:
    audio = getattr(payload.codes, "audio", None)
    codes = torch.as_tensor([] if audio is None else audio)
    stated = meta(payload, "code_flat_numel")
    if stated not in (None, 0, codes.numel()):
        raise Unreadable("wrong-value", f"the metadata counts {stated} codes, and the payload holds {codes.numel()}")
    # A count of 0 marks a placeholder token, which only wakes the consumer.
    return codes.flatten()[:0] if stated == 0 else codes


def frames_of(codes: torch.Tensor, codebooks: int, order: Order) -> list[Codes]:
    """Flat codes, or a matrix whose outer axis is the one that `order` names."""
    if codes.ndim > 2:
        raise SeamproofError(f"seamproof does not know how to read codes of shape {list(codes.shape)}")
    if codes.numel() % codebooks:
        raise Unreadable("wrong-value", f"{codes.numel()} codes are not whole frames of {codebooks}")
    frames = codes.numel() // codebooks
    return as_frames(codes.reshape(codebooks, frames).T if order == "by-codebook" else codes.reshape(frames, codebooks))


def split(window: list[Codes], left: int = 0, right: int = 0) -> Chunk:
    if not window:
        return Chunk()
    if min(left, right) < 0 or left + right > len(window):
        raise Unreadable("wrong-context", f"the metadata puts {left} + {right} frames of context in {len(window)}")
    stop = len(window) - right
    return Chunk(tuple(window[:left]), tuple(window[left:stop]), tuple(window[stop:]))


def window(codebooks: int, order: Order = "by-codebook") -> Reader:
    """For a decoder that is given context and cuts it off again."""

    def read(payload: Any, settings: Settings) -> Chunk:
        left, right = (int(meta(payload, name) or 0) for name in ("left_context_size", "right_holdback_size"))
        return split(frames_of(codes_of(payload), codebooks, order), left, right)

    return read


def increment(codebooks: int, order: Order = "by-codebook") -> Reader:
    """For a decoder that keeps its own state, and plays every frame that it is given."""
    return lambda payload, settings: split(frames_of(codes_of(payload), codebooks, order))


def open_parcel(payload: Any, read: Reader, settings: Settings, request_id: str) -> Parcel:
    if not all(hasattr(payload, name) for name in ("codes", "meta")):
        raise SeamproofError(f"seamproof does not know how to read a payload of type {type(payload).__name__}")
    names = [meta(payload, "request_id"), *(meta(payload, "req_id") or ()), getattr(payload, "request_id", None)]
    if strangers := set(names) - {None, request_id}:
        raise Unreadable("foreign", f"a payload for {request_id} is labelled {min(map(str, strangers))}")
    chunk = read(payload, settings)
    return Parcel(
        Chunk(chunk.left, chunk.new, chunk.right, bool(meta(payload, "finished"))),
        ends_segment=bool(meta(payload, "is_segment_finished")),
        flushes=bool(meta(payload, "stream_finished")),
    )
