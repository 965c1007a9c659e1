"""Nemotron VoiceChat: causal convolutions and an inverse STFT. Its window and its holdback cover all that they read."""

from collections.abc import Mapping
from typing import Any

import torch

from ....core.blame import Double
from ....core.building import Recipe, real_decoder
from ....core.lookups import WatchedDict
from ....core.truth import Truth
from ....loading.source import member
from ...nemotron import CODEC, PRETRAINED, SIZES, SMALL
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest

# No frame that is played holds a control code, so the checkpoint's own are not needed.
_CONTROL_CODES, _SILENCE = torch.arange(3) + CODEC.codebook_size, torch.zeros(CODEC.codebooks, dtype=torch.long)


def _run(model: Any, codes: torch.Tensor) -> Any:
    return model(codes[0].T)[None, None]


def _mount(site: Site) -> Mounted:
    config: dict[str, Any] = {}

    def build(settings: Mapping[str, Any]) -> Any:
        config.update(settings)
        model = member(site.stage.module, "RVQVAEDecoder")(config)
        model.control_codes, model.silence_codes = _CONTROL_CODES, _SILENCE
        return model

    decoder = real_decoder(site.job, Recipe(build=build, run=_run, small=SMALL, pretrained=PRETRAINED, **SIZES))
    checkpoint = {
        (PRETRAINED.prefix,): decoder.module.state_dict(),
        "tts_model._control_codes": {"": _CONTROL_CODES},
        "tts_model.codec_silence_tokens": {"": _SILENCE},
    }
    stream = site.member("request_builders", "talker_stream_output_builder")
    state = site.member("payload_types", "NemotronVoiceChatState")

    def talker(asked: TalkerRequest) -> Talker:
        def push(row: torch.Tensor) -> None:
            inputs = WatchedDict({"stream_chunk": row[None]})
            asked.send(stream(asked.id, Double(talker_model_inputs=inputs), None))
            inputs.require_read("stream_chunk")

        return Talker(push=push, result=lambda rows: state(codes=rows).to_dict())

    return Mounted(
        loaders={
            "speech_generation_config": lambda path: {"codec_config": config},
            "load_weights_by_prefix": lambda path, prefix: checkpoint[prefix],
            "resolve_dtype": lambda name: site.job.dtype,
        },
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, site.job),
        record=decoder.record,
    )


# Every frame decodes a whole window again, so a longer request only costs more.
MODEL = Model(
    architecture="NemotronVoiceChatForCausalLM",
    folder="nemotron_voicechat",
    stage="code2wav",
    codec=CODEC,
    mount=_mount,
    max_frames=300,
)
