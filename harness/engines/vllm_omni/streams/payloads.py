"""Reading a producer's payloads the way that its consumer does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import torch

from .....oracles.frames import Chunk
from .....oracles.mismatch import Kind
from .....oracles.stream import Parcel
from .....oracles.stream_cases import Settings
from ....errors import SeamproofError
from ..talker import Codes, as_frames

LEFT_FIELD, RIGHT_FIELD = "left_context_size", "right_holdback_size"
# Where a payload has no sections, its codes are under this key, as are most talkers' rows.
FLAT_CODES = "code_predictor_codes"

Reader = Callable[[Any, Settings], Chunk]
Order = Literal["by-codebook", "by-frame"]


class Unreadable(Exception):
    """The payload contradicts itself, so its consumer cannot play it."""

    def __init__(self, kind: Kind, summary: str) -> None:
        super().__init__(summary)
        self.kind = kind


@dataclass(frozen=True)
class Payload:
    """What readers see of a payload, whatever its layout: its codes, and every other field by seamproof's name."""

    codes: Any
    fields: Mapping[str, Any]


def _fields(value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, msgspec.Struct | Mapping) and not hasattr(value, "__dict__"):
        raise SeamproofError(f"seamproof does not know how to read a payload of type {type(value).__name__}")
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return dict(value if isinstance(value, Mapping) else vars(value))


def parts_of(payload: Any) -> tuple[Any, dict[str, Any]]:
    """The codes and the metadata. A struct has a section for each. A dictionary may, or may hold them side by side."""
    fields = _fields(payload)
    codes, metadata = _fields(fields.get("codes")), _fields(fields.get("meta"))
    if isinstance(payload, Mapping):
        return codes.get("audio", fields.get(FLAT_CODES)), fields | metadata
    if not {"codes", "meta"} <= fields.keys():
        raise SeamproofError(f"seamproof does not know how to read a payload of type {type(payload).__name__}")
    return codes.get("audio"), {**metadata, "latent": fields.get("latent"), "addressee": fields.get("request_id")}


def meta(payload: Payload, name: str) -> Any:
    return payload.fields.get(name)


def left_frames(payload: Payload) -> int:
    return int(meta(payload, LEFT_FIELD) or 0)


def codes_of(payload: Payload) -> torch.Tensor:
    codes = torch.as_tensor([] if payload.codes is None else payload.codes)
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
        frames = frames_of(codes_of(payload), codebooks, order)
        return split(frames, left_frames(payload), int(meta(payload, RIGHT_FIELD) or 0))

    return read


def increment(codebooks: int, order: Order = "by-codebook") -> Reader:
    """For a decoder that keeps its own state, and plays every frame that it is given."""
    return lambda payload, settings: split(frames_of(codes_of(payload), codebooks, order))


def open_parcel(sent: Any, read: Reader, settings: Settings, request_id: str, renamed: Mapping[str, str]) -> Parcel:
    """`renamed` has the target's own name for a field."""
    codes, fields = parts_of(sent)
    payload = Payload(codes, fields | {usual: fields.get(name) for usual, name in renamed.items()})
    names = [meta(payload, "request_id"), *(meta(payload, "req_id") or ()), meta(payload, "addressee")]
    if strangers := set(names) - {None, request_id}:
        raise Unreadable("foreign", f"a payload for {request_id} is labelled {min(map(str, strangers))}")
    chunk = read(payload, settings)
    return Parcel(
        Chunk(chunk.left, chunk.new, chunk.right, bool(meta(payload, "finished"))),
        ends_segment=bool(meta(payload, "is_segment_finished")),
        flushes=bool(meta(payload, "stream_finished")),
    )
