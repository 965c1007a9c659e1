"""Voxtral TTS: a causal transformer, in windows that cover all that it reads. Its audio has a warm-up and a fade-in."""

import torch

from ....core.blame import Double
from ....core.building import real_decoder
from ....core.instances import fresh_copy
from ....core.truth import Truth
from ...vllm_omni.codecs.voxtral import CODEC, FIRST_CODE, recipe, run
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest


def _mount(site: Site) -> Mounted:
    job, model = site.job, site.member("audio_tokenizer", "VoxtralTTSAudioTokenizer")
    decoder = real_decoder(job, recipe(lambda own: model({name: own[name] for name in own if name != "voice"}, {})))
    # The target always asks for BF16, in which a lost past can hide.
    served = fresh_copy(decoder.module)
    vars(served)["decode"] = lambda codes, dtype=None: run(decoder.module, codes)
    offline, state = (
        site.member("vocoder", "VoxtralTTSVocoder"),
        site.member("io", "VoxtralTTSState"),
    )
    warm_up_frames, fade_samples = offline.N_WARMUP, offline.FADE_IN_MS * CODEC.sample_rate // 1000
    stream = site.member("request_builders", "VoxtralStreamOutput")()

    def whole(codes: torch.Tensor, reference: torch.Tensor | None) -> torch.Tensor:
        warmed = torch.cat([codes[:, :1].expand(-1, warm_up_frames), codes], dim=1)
        audio = decoder.decode(warmed[None]).flatten()[warm_up_frames * CODEC.hop_samples :]
        return audio * (torch.arange(len(audio), device=audio.device) / max(1, fade_samples - 1)).clamp(max=1)

    def talker(asked: TalkerRequest) -> Talker:
        data = Double(stream_pending_rows=[])

        def push(row: torch.Tensor) -> None:
            data.stream_pending_rows.append(row)
            asked.send(stream(asked.id, data))

        return Talker(
            push=push,
            finish=lambda: asked.send(stream.flush(asked.id, data)),
            result=lambda rows: state(audio_codes=rows).to_dict(),
        )

    return Mounted(
        loaders={
            "_resolve_checkpoint": str,
            "load_audio_tokenizer": lambda *_: served,
        },
        talker=talker,
        truth=Truth(whole, CODEC, None, job),
        record=decoder.record,
    )


MODEL = Model(
    architecture="VoxtralTTSForConditionalGeneration",
    folder="voxtral_tts",
    stage="vocoder",
    codec=CODEC,
    mount=_mount,
    # A window keeps no state, and the one-shot decode's attention mask grows with the square of the length.
    max_frames=300,
    rows=lambda frames, last: frames + FIRST_CODE,
)
