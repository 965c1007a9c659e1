"""How to run MOSS-TTS's stage with its pool of decoder states and its streaming graph wrapper."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ......oracles.cadence import MAX_REQUESTS, Cadence
from .....core.blame import Double
from .....core.instances import fresh_copy
from .....core.stateful import by_request
from .....core.stream import Piece
from .....errors import SeamproofError
from .....graphs.capture import across_the_bus, capturing_on
from .....loading.source import Source, member
from .....patching import replaced
from ..stages import construct, finish, install, run_stage, vllm_config
from .codecs import CODEBOOKS, FOLDER, interleaved

WRAPPER = f"{FOLDER}.cuda_graph_streaming_decoder_wrapper"
GRAPH_BATCHES = (1, MAX_REQUESTS)


class _CodecOnDevice:
    """The codec, for a stage that learns its device from its first parameter."""

    def __init__(self, codec: Any, device: object) -> None:
        self._codec, self._device = codec, device

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The stage asks which of its two codecs it has."""
        return type(self._codec)

    def parameters(self) -> Iterator[Double]:
        yield Double(device=self._device)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)


def _tensors(holder: object) -> Iterator[torch.Tensor]:
    """The tensors that an object keeps, itself or in the plain objects that it keeps."""
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, torch.Tensor):
            yield value
        elif not callable(value):
            yield from _tensors(value)


class StageStream:
    def __init__(self, stage: Any) -> None:
        self._stage = fresh_copy(stage)
        self._stage._stream_session = fresh_copy(stage._stream_session)

    def step(self, pieces: Sequence[Piece]) -> Mapping[str, Any]:
        infos = [{"meta": {"req_id": [piece.request_id], "stream_finished": piece.last}} for piece in pieces]
        audios = run_stage(self._stage, [piece.codes for piece in pieces], infos)
        for piece in pieces:
            if piece.last:
                self.abort(piece.request_id)
        return by_request(pieces, [interleaved(audio) if len(audio) > 1 else audio for audio in audios])

    def abort(self, request_id: str) -> None:
        """The runner does the same when a request has finished."""
        finish(self._stage, request_id)


def mount(source: Source, cls: Any, model: Any, device: torch.device, cadence: Cadence) -> Callable[[], StageStream]:
    extra = {"initial_codec_chunk_frames": cadence.frames(0), "codec_chunk_frames": cadence.steady_frames}
    config = vllm_config(device, extra, hf_config=Double(n_vq=CODEBOOKS), enforce_eager=False)
    config.scheduler_config = Double(max_num_seqs=MAX_REQUESTS)
    config.compilation_config = Double(cudagraph_capture_sizes=GRAPH_BATCHES)
    stage, codec = construct(cls, config), copy.deepcopy(model)
    if hasattr(codec.quantizer, "build_decode_lut"):
        codec.quantizer.build_decode_lut(CODEBOOKS, dtype=torch.float32)
    # vLLM's compiler needs a whole engine. Without it the wrapper captures the same decode, uncompiled.
    compiler = {"CUDAGraphMode": Double(NONE=None), "set_current_vllm_config": nullcontext}
    if source.imports == "native":
        compiler["_MossStreamingDecodeCompileAdapter"] = lambda *codec, **config: None
    with replaced(source.module(WRAPPER), **compiler), capturing_on(device) as seen_device:
        install(stage, _codec=_CodecOnDevice(codec, seen_device))
        wrapper = member(member(stage, "_ensure_stream_session")(), "_cudagraph_wrapper")
    if wrapper is None:
        raise SeamproofError("the streaming wrapper captured no graph, so the target would go eager in silence")
    install(wrapper, decode=across_the_bus(wrapper.decode, device))
    # The graphs are bound to the pool's tensors, so a fresh stream gets those same ones, as they were at first.
    pool = [(tensor, tensor.clone()) for layer in codec.modules() for tensor in _tensors(layer)]

    def new_stream() -> StageStream:
        for tensor, pristine in pool:
            tensor.copy_(pristine)
        return StageStream(stage)

    return new_stream
