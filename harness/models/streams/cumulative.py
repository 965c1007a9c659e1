"""Producers that send the whole prefix each time. Each comment says where in the model's own code a rule comes from."""

from typing import Any

import torch

from ....oracles.frames import Chunk
from ....oracles.stream_cases import Settings
from ...rigs.stream_payloads import codes_of, frames_of, left_frames, meta, split, window
from ...rigs.stream_producer import Producer
from ...rigs.stream_talker import LIMIT, REFERENCE_FRAMES, SEGMENT_STEPS, Ending, Moment, Step, Talker, number_in
from .common import AUDIO, CHUNK, CHUNKS, silent, token_from

_LOOKAHEAD = "codec_pre_lookahead_frames"
_COSYVOICE_CODES = 6561


def _whole_prefix(settings: Settings, delivered: int) -> tuple[int, int]:
    return delivered, 0


def _read_cosyvoice3(payload: Any, settings: Settings) -> Chunk:
    """The flow model looks ahead in every chunk but the one that ends the stream."""
    lookahead = 0 if meta(payload, "stream_finished") else number_in(settings, _LOOKAHEAD, 3)
    return split(frames_of(codes_of(payload), 1, "by-frame"), left_frames(payload), lookahead)


def _cosyvoice3_prompt(reference: torch.Tensor) -> Step:
    return Step({"embed.speech_token": reference.T} if len(reference) else {}, token=_COSYVOICE_CODES + 3)


COSYVOICE3 = Producer(
    pipelines=("cosyvoice3",),
    deploys="cosyvoice3.*",
    # The talker's codes are its sampled tokens, and those past the codebook are control tokens. The prompt's speech
    # tokens, which move the first chunk's end, come with the first step.
    talker=Talker(
        codebooks=1,
        codebook_size=_COSYVOICE_CODES,
        prefill=_cosyvoice3_prompt,
        say=token_from(0),
        endings={"after-last-row": Ending((Step(token=_COSYVOICE_CODES + 1),)), "limit": LIMIT},
    ),
    read=_read_cosyvoice3,
    options={**CHUNKS, _LOOKAHEAD: (1, 5), "codec_max_chunk_frames": (8, 100), "codec_stream_scale_factor": (1, 3)},
    request_options={REFERENCE_FRAMES: (1, 15, 22)},
    least_context=_whole_prefix,
)

_NO_TOKEN = Step({"speech_tokens": torch.full((1, 1), -1)})

GLM_TTS = Producer(
    pipelines=("glm_tts",),
    deploys="glm_tts.*",
    # `preprocess` passes on the token that was sampled a step before, or -1 for the prompt and for a text token.
    talker=Talker(
        codebooks=1,
        codebook_size=32768,
        prefill=lambda reference: _NO_TOKEN,
        say=lambda moment: Step({"speech_tokens": moment.row}),
        pause=_NO_TOKEN,
        endings={"with-last-row": Ending(), "after-last-row": Ending((_NO_TOKEN,))},
    ),
    read=window(1),
    options={CHUNK: (*CHUNKS[CHUNK], (2, 5, 9), (1, 30))},
    least_context=_whole_prefix,
)

_NEMOTRON_BOOKS, _PROMPT_ROWS = 31, 4


def _say_nemotron(moment: Moment) -> Step:
    """The talker gives all of its rows so far. Those before the prompt's last are not speech."""
    prompt = torch.ones(_PROMPT_ROWS - 1, _NEMOTRON_BOOKS, dtype=torch.long)
    flags = {"meta.nvc_logical_prompt_len": _PROMPT_ROWS, "meta.codec_streaming": moment.session}
    return Step({AUDIO: torch.cat([prompt, moment.rows]), **{name: torch.tensor([v]) for name, v in flags.items()}})


def _read_nemotron(payload: Any, settings: Settings) -> Chunk:
    """In a session the codec keeps its own state, and gets only new frames."""
    left = 0 if meta(payload, "codec_streaming") else left_frames(payload)
    return split(frames_of(codes_of(payload), _NEMOTRON_BOOKS, "by-frame"), left)


NEMOTRON_VOICECHAT = Producer(
    pipelines=("nemotron_voicechat",),
    deploys="nemotron_labs_voicechat.*",
    # The talker raises its stop flag in the step that uses up the text, so the finish comes with a row.
    talker=Talker(
        codebooks=_NEMOTRON_BOOKS,
        codebook_size=1024,
        prefill=silent,
        say=_say_nemotron,
        endings={"with-last-row": Ending(), "session": Ending(reason="session")},
        may_be_silent=False,
    ),
    read=_read_nemotron,
    options=CHUNKS,
    request_options={SEGMENT_STEPS: (2, 5)},
    least_context=_whole_prefix,
    stateful_sessions=True,
    max_frames=600,
    held_frames=lambda settings: number_in(settings, CHUNK, 13) - 1,
)
