"""CosyVoice3: flow matching over the whole prefix for every chunk, and a causal vocoder that keeps a window."""

import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from .....oracles.frames import Chunk
from .....oracles.stream_cases import Settings
from ....core.truth import Codec
from ....loading.definitions import definition
from ....loading.runtime import WORKING
from ....loading.source import Source, member
from ..codecs.flow import (
    HIFT_CHANNELS,
    HOP_SAMPLES,
    MAX_FRAMES,
    Voice,
    building_a_dit,
    restarted,
    seeded_flow,
    voice_of,
)
from ..fields import declared_fields, has_structs
from ..keys import rekeyed
from ..seams import Model, Mounted, Site
from ..stages import construct, vllm_config
from ..streams.common import CHUNKS, token_from, whole_prefix
from ..streams.payloads import codes_of, frames_of, left_frames, meta, split
from ..streams.producer import Producer
from ..talker import LIMIT, REFERENCE_FRAMES, Ending, Step, Talker, number_in

_LOOKAHEAD = "codec_pre_lookahead_frames"
_COSYVOICE_CODES = 6561
_VOICE = ("speech_token", "speech_feat", "speech_token_len", "embedding")


def _read_cosyvoice3(payload: Any, settings: Settings) -> Chunk:
    """The flow model looks ahead in every chunk but the one that ends the stream."""
    lookahead = 0 if meta(payload, "stream_finished") else number_in(settings, _LOOKAHEAD, 3)
    return split(frames_of(codes_of(payload), 1, "by-frame"), left_frames(payload), lookahead)


def _cosyvoice3_prompt(reference: torch.Tensor) -> Step:
    return Step({"embed.speech_token": reference.T} if len(reference) else {}, token=_COSYVOICE_CODES + 3)


def _in_its_words(talker: Talker, source: Source) -> Talker:
    return rekeyed(talker, {} if has_structs(source) else {f"embed.{name}": name for name in _VOICE})


PRODUCER = Producer(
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
        unsaid=tuple(f"embed.{name}" for name in _VOICE[1:]),
    ),
    read=_read_cosyvoice3,
    options={**CHUNKS, _LOOKAHEAD: (1, 5), "codec_max_chunk_frames": (8, 100), "codec_stream_scale_factor": (1, 3)},
    request_options={REFERENCE_FRAMES: (1, 15, 22)},
    least_context=whole_prefix,
    adapt=lambda producer, source: replace(producer, talker=_in_its_words(producer.talker, source)),
)


CODEC = Codec(codebooks=1, codebook_size=6561, hop_samples=HOP_SAMPLES)
_PADDING_FRAMES = 2
_CONFIGS = "transformers_utils.configs.cosyvoice3"
# The lookahead is a kernel's width, so only the model's own is valid.
_OPTIONS = {name: values for name, values in PRODUCER.options.items() if "lookahead" not in name}


class _AdaLayerNormZero(nn.Module):
    """The one layer that the decoder takes from diffusers, which cannot be imported without all that it depends on."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 6 * width)

    def forward(self, hidden: torch.Tensor, emb: torch.Tensor) -> tuple[torch.Tensor, ...]:
        shift, scale, *for_the_block = self.linear(nn.functional.silu(emb)).chunk(6, dim=1)
        normal = nn.functional.layer_norm(hidden, hidden.shape[-1:], eps=1e-6)
        return normal * (1 + scale[:, None]) + shift[:, None], *for_the_block


WORKING["diffusers.models.normalization.AdaLayerNormZero"] = _AdaLayerNormZero


def _prefill(padding_frames: int, reference: torch.Tensor) -> Step:
    """The talker's first step passes the voice on, padded to the longest in its batch, with its true length."""
    tokens, mel, speaker = voice_of(reference)
    embed = {
        "speech_token": torch.nn.functional.pad(tokens, (0, padding_frames)),
        "speech_feat": torch.nn.functional.pad(mel, (0, 0, 0, 2 * padding_frames)),
        "speech_token_len": torch.tensor([[tokens.shape[1]]]),
        "embedding": speaker,
    }
    return Step({f"embed.{name}": value for name, value in embed.items()}, token=CODEC.codebook_size + 3)


def _try_talker(source: Source) -> Talker:
    """A talker pads only where its output has a field for the true length."""
    padding_frames = _PADDING_FRAMES * ("speech_token_len" in declared_fields(source))
    return _in_its_words(replace(PRODUCER.talker, prefill=partial(_prefill, padding_frames)), source)


def _mount(site: Site) -> Mounted:
    job = site.job
    config = definition(job.source, _CONFIGS, "CosyVoice3Config", "model_type", "to_dict", user=site.pipeline.stage)()
    config.flow["pre_lookahead_layer"].update(channels=16)
    config.flow["decoder"]["estimator"].update(dim=32, depth=1, heads=2, dim_head=16)
    config.hift.update(base_channels=HIFT_CHANNELS)
    config.hift["f0_predictor"].update(cond_channels=16)
    with building_a_dit(job.source), tempfile.TemporaryDirectory() as folder:
        given = vllm_config(job.device, {}, model=folder, hf_config=config, model_stage=site.pipeline.role)
        stage = construct(site.pipeline.stage, given).eval()
    decoder = member(stage, "code2wav", "flow_model", "hift")
    flow, hift = member(decoder, "flow_model", "pre_lookahead_layer"), member(decoder, "hift", "f0_predictor")
    # On a GPU the stage would fetch a TensorRT engine, with other weights.
    stage._code2wav_trt_done = True

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        tokens, mel, speaker = voice
        length, prompt, mels = (torch.tensor([each.shape[1]], device=codes.device) for each in (codes, tokens, mel))
        given = codes, length, tokens, prompt, mel, mels, speaker
        spectrogram = flow.inference(*given, streaming=False, finalize=True)[0]
        audio: torch.Tensor = hift.inference(spectrogram, finalize=True)[0]
        return audio

    truth, record = seeded_flow(job, CODEC, flow, hift, whole)
    return Mounted(new_stage=lambda settings: restarted(stage, (flow, hift, config)), truth=truth, record=record)


MODEL = Model(
    pipeline="cosyvoice3",
    producer=replace(PRODUCER, options=_OPTIONS),
    codec=CODEC,
    mount=_mount,
    sampled=True,
    try_talker=_try_talker,
    references=True,
    max_frames=MAX_FRAMES,
)
