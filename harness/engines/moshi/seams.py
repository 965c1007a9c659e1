"""`mimi/seams`: the authors' own streaming Mimi, as a batch of rows that are paused and reset by masks."""

import copy
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from ....oracles.schedule import Domain, Settings
from ...core.blame import setting_up
from ...core.player import Subject
from ...core.stream import Chunks, Piece, require_sample_rate
from ...core.sweep import Job, Sweep
from ...core.values import values_sweep
from ...core.weighing import OwnScale
from ...graphs.capture import capturing_on, expecting_replay
from ...loading.source import member, require_signature
from ..mimi import CODEC, MAX_FRAMES, SMALL, MimiWeights, mimi_truth, mimi_weights
from ..mimi_conversion import FILE_NAME, checkpoint_folder

_ROWS = 3


class _Rows:
    """Each request has a row. A call decodes one frame of every row, as moshi's own servers do."""

    def __init__(self, mimi: Any, device: torch.device, counters: Counter[str]) -> None:
        self._mimi, self._device, self._counters = mimi, device, counters
        self._rows: dict[str, int] = {}
        self._calls = 0

    def _mask(self, rows: list[int]) -> torch.Tensor:
        return torch.tensor([row in rows for row in range(_ROWS)], device=self._device)

    def _frames(self, pieces: list[Piece]) -> Iterator[tuple[str, torch.Tensor]]:
        for frame in range(max(piece.codes.shape[1] for piece in pieces)):
            active = {self._rows[piece.request_id]: piece for piece in pieces if frame < piece.codes.shape[1]}
            codes = torch.zeros(_ROWS, CODEC.codebooks, 1, dtype=torch.long, device=self._device)
            for row, piece in active.items():
                codes[row, :, 0] = piece.codes[:, frame]
            # On a GPU, moshi captures its graphs at the second call.
            graphed = "a frame" if self._device.type == "cuda" and self._calls else None
            with capturing_on(self._device), expecting_replay(graphed, self._counters):
                self._mimi.set_exec_mask(self._mask(list(active)))
                audio = self._mimi.decode(codes)
            self._calls += 1
            yield from ((piece.request_id, audio[row, 0]) for row, piece in active.items())

    def step(self, pieces: list[Piece]) -> dict[str, Chunks]:
        require_sample_rate(self._mimi.sample_rate, CODEC.sample_rate)
        for piece in pieces:
            if piece.request_id not in self._rows:
                row = self._rows[piece.request_id] = min(set(range(_ROWS)) - set(self._rows.values()))
                self._mimi.reset_streaming(self._mask([row]))
        frames: dict[str, Chunks] = {}
        for request_id, audio in self._frames(pieces):
            frames.setdefault(request_id, Chunks()).append(audio)
        for piece in pieces:
            if piece.last:
                self.abort(piece.request_id)
        return frames

    def abort(self, request_id: str) -> None:
        del self._rows[request_id]


def _small(config: dict[str, Any]) -> dict[str, Any]:
    config, width = copy.deepcopy(config), SMALL["hidden_size"]
    config["seanet"] |= {"dimension": width, "n_filters": SMALL["num_filters"]}
    config["quantizer"] |= {"dimension": SMALL["codebook_dim"], "n_q": SMALL["num_quantizers"]}
    config["quantizer"] |= {"input_dimension": width, "output_dimension": width}
    config["transformer"] |= {"d_model": width, "input_dimension": width, "output_dimensions": [width]}
    config["transformer"] |= {"num_heads": SMALL["num_attention_heads"], "dim_feedforward": SMALL["intermediate_size"]}
    return config


def _load(weights: MimiWeights, job: Job) -> Any:
    # moshi's own switch, which it reads as it is imported. Compiling needs a C++ compiler and takes minutes.
    os.environ["NO_TORCH_COMPILE"] = "1"
    loaders = job.source.module("models.loaders")
    options = {"mimi_config": _small(member(loaders, "_mimi_config"))} if weights.small else {}
    require_signature(member(loaders, "get_mimi"), "filename", device=None, num_codebooks=None, **options)
    with setting_up("the target's Mimi does not load"), checkpoint_folder(weights) as folder:
        mimi = loaders.get_mimi(folder / FILE_NAME, device=job.device, num_codebooks=CODEC.codebooks, **options)
    for method, arguments in (("streaming", 1), ("reset_streaming", 1), ("set_exec_mask", 1), ("decode", 1)):
        require_signature(member(mimi, method), *["argument"] * arguments)
    return mimi.to(job.dtype)


def seams(job: Job) -> Sweep[Any]:
    weights = mimi_weights(job)
    mimi, streaming, counters = _load(weights, job), ExitStack(), Counter[str]()

    def start(settings: Settings) -> _Rows:
        streaming.close()
        streaming.enter_context(mimi.streaming(_ROWS))
        return _Rows(mimi, job.device, counters)

    subject = Subject(
        start=start,
        truth=mimi_truth(weights, job),
        domain=Domain(max_requests=_ROWS, max_frames=MAX_FRAMES, speech=True),
        record={**weights.record, "graphs": "real" if job.device.type == "cuda" else "none"},
        costly=True,
        scale=OwnScale,
        counters=counters,
    )
    return values_sweep(subject, job)
