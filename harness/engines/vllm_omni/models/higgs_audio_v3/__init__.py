"""Higgs Audio v3."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ......fixtures.tracer import Tracer, voices
from ......oracles.frames import Chunk, Frame
from ......oracles.geometry import Geometry
from ......oracles.stream_cases import Settings
from ......oracles.tail_cases import BOC, CODEBOOKS, EOC, PAD, REAL_CODES
from .....core.blame import Double
from .....errors import SeamproofError, describe
from .....loading.layout import MODELS
from .....loading.source import Source, member, require_signature
from ...codecs.higgs import CODEC, mount
from ...seams import Model
from ...stages import stage_keywords
from ...streams.audio import TracedStage
from ...streams.common import AUDIO, CHUNKS, INITIALS, LEFTS, configured_left, row_under, silent
from ...streams.payloads import window
from ...streams.producer import Producer
from ...talker import Codes, Ending, Step, Talker, delayed, number_in

_GEOMETRY, _SAMPLE_RATE = Geometry(hop_samples=960), 24_000
_HOLDBACK = "codec_right_holdback_frames"

_delayed = partial(delayed, delays=range(CODEBOOKS), before=BOC)


def _ramped_down(frames: torch.Tensor, future: torch.Tensor, *, captured: bool) -> torch.Tensor:
    """The sampler ends on a frame with EOC in codebook 0. Serving has been seen to add one of EOC and padding."""
    tail = torch.tensor([[EOC, *future[0, 1:].tolist()], [EOC] * (CODEBOOKS - 1) + [PAD]])
    return _delayed(torch.cat([frames, tail[: 1 + captured]]), after=torch.full_like(future, EOC))


RAMP_DOWN = Ending(rows=partial(_ramped_down, captured=False))
CUT_OFF = Ending(reason="limit", rows=lambda frames, future: _delayed(frames, after=future))


def _is_incomplete(frame: Frame, later: list[Codes]) -> bool:
    """Whether this is one of the frames after the real ones, whatever was put in the place of its special codes."""
    return isinstance(frame, tuple) and (frame[1:] == later[0][1:] or set(frame) <= {0, REAL_CODES - 1, EOC, PAD})


def _player(source: Source) -> TracedStage:
    stage_class = source.registered(f"{MODELS}.higgs_audio_v3.higgs_audio_v3_code2wav", "HiggsAudioV3Code2Wav")
    member(stage_class, "decode_codes")
    require_signature(stage_class.forward, "self", input_ids=0, **stage_keywords(None, []))
    try:
        stage = stage_class(Double(sample_rate=_SAMPLE_RATE, num_codebooks=CODEBOOKS, num_real_codes=REAL_CODES))
    except Exception as error:
        raise SeamproofError(f"the target's codec stage could not be set up: {describe(error)}") from None
    vars(stage)["decode_codes"] = Tracer(voices(CODEBOOKS, REAL_CODES), _GEOMETRY, anchored=False)

    def play(chunks: Sequence[Chunk], windows: Sequence[torch.Tensor]) -> Any:
        sizes = [{"left_context_size": len(chunk.left), "right_holdback_size": len(chunk.right)} for chunk in chunks]
        return stage.forward(
            input_ids=torch.cat([codes.flatten() for codes in windows]),
            **stage_keywords([{"meta": each} for each in sizes], [codes.numel() for codes in windows]),
        ).multimodal_outputs["model_outputs"]

    return TracedStage(_GEOMETRY, _SAMPLE_RATE, play)


def _both_contexts(settings: Settings, delivered: int) -> tuple[int, int]:
    return configured_left(25)(settings, delivered)[0], number_in(settings, _HOLDBACK, 4)


PRODUCER = Producer(
    pipelines=("higgs_multimodal_qwen3",),
    deploys="higgs_multimodal_qwen3.*",
    # `make_omni_output` passes on the row that was sampled a step before, so the prompt's step has none.
    talker=Talker(
        codebooks=CODEBOOKS,
        codebook_size=REAL_CODES,
        prefill=silent,
        say=row_under(AUDIO),
        endings={
            "with-last-row": RAMP_DOWN,
            "after-last-row": replace(RAMP_DOWN, steps=(Step(),)),
            "captured": Ending(rows=partial(_ramped_down, captured=True)),
            "limit": CUT_OFF,
        },
    ),
    read=window(CODEBOOKS),
    options={**CHUNKS, **LEFTS, **INITIALS, _HOLDBACK: (0, 1, 4, 10)},
    least_context=_both_contexts,
    is_invalid=_is_incomplete,
    player=_player,
)


MODEL = Model(
    pipeline="higgs_multimodal_qwen3", producer=PRODUCER, codec=CODEC, mount=partial(mount, "v3"), windowed=True
)
