"""Voxtral TTS: a causal transformer, in windows that cover all that it reads. Its audio has a warm-up and a fade-in."""

from typing import Any

import torch

from ....core.blame import Double
from ....core.building import Recipe, real_decoder
from ....core.instances import fresh_copy
from ....core.truth import Codec, Truth
from ....weights.pretrained import VOXTRAL_TTS
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest

SIZES: dict[str, Any] = {"codebooks": 37, "codebook_size": 21, "sample_rate": 24_000}
CODEC = Codec(**SIZES, hop_samples=1920)
# Among the talker's ids, real codes come after two specials.
_FIRST_CODE = 2
_SMALL = {"semantic_codebook_size": 21, "semantic_dim": 8, "dim": 32, "hidden_dim": 64}
_SMALL |= {"head_dim": 16, "n_heads": 2, "n_kv_heads": 2}


def _run(tokenizer: Any, codes: torch.Tensor) -> Any:
    # The codebook's table is derived once and kept, which would outlive seeding and casts.
    tokenizer.quantizer.semantic_codebook._embedding = None
    return tokenizer.decode(codes, dtype=next(tokenizer.parameters()).dtype)


def _mount(site: Site) -> Mounted:
    job, model = site.job, site.member("audio_tokenizer", "VoxtralTTSAudioTokenizer")
    recipe = Recipe(
        build=lambda settings: model({name: value for name, value in settings.items() if name != "voice"}, {}),
        run=_run,
        small=_SMALL,
        pretrained=VOXTRAL_TTS,
        tables=("embedding_sum",),
        **SIZES,
    )
    decoder = real_decoder(job, recipe)
    # The target always asks for BF16, in which a lost past can hide.
    served = fresh_copy(decoder.module)
    vars(served)["decode"] = lambda codes, dtype=None: _run(decoder.module, codes)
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
    rows=lambda frames, last: frames + _FIRST_CODE,
)
