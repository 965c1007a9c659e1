"""How to build and call Qwen3-TTS's decoder stage. Some releases send it windows; others keep its state instead."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ......oracles.cadence import Cadence
from .....core.blame import Double
from .....core.building import Recipe, real_decoder
from .....core.instances import fresh_copy
from .....core.stateful import by_request
from .....core.stream import Piece
from .....core.sweep import Job
from .....graphs.capture import capturing_on
from .....loading.layout import MODELS
from .....loading.source import Source, member
from .....patching import replaced
from .....weights.decoder import Decoder
from ...codecs.qwen import NARROW, PRETRAINED, SIZES, WINDOW_FRAMES
from ..names import IDS, ON_FINISH, require_fields, require_keywords
from ..stages import Info, construct, finish, run_stage, stage_class, vllm_config

FOLDER = f"{MODELS}.qwen3_tts"
_DECODER, _CONFIG = "Qwen3TTSTokenizerV2Decoder", "Qwen3TTSTokenizerV2Config"
_SMALL = {**NARROW, "decoder_dim": 32, "latent_dim": 32, "codebook_dim": 16, "head_dim": 16}
_SMALL |= {"sliding_window": WINDOW_FRAMES}


class NoCheckpoint:
    """vLLM's loaders, for weights that are already in place."""

    Source = Double

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def _get_weights_iterator(self, source: object) -> tuple[()]:
        return ()

    def load_weights(self, *arguments: object, **options: object) -> set[str]:
        return set()


class Qwen3TTS:
    def __init__(self, source: Source) -> None:
        self._cls = stage_class(source, "qwen3_tts", "qwen3_tts_code2wav", "Qwen3TTSCode2Wav")
        self._module = source.module(f"{FOLDER}.qwen3_tts_code2wav")
        self._decoder_class, self._config_class = (member(self._module, name) for name in (_DECODER, _CONFIG))
        # A decoder that keeps state takes something beside the codes.
        self.keeps_state = len(inspect.signature(self._decoder_class.forward).parameters) > 2
        if self.keeps_state:
            require_keywords(source, self._cls, IDS, ON_FINISH)
            require_fields(source, "finished", *(f"ref_context_{name}" for name in ("size", "included", "request_id")))

    def build_decoder(self, settings: Mapping[str, Any] = _SMALL) -> Any:
        return self._decoder_class._from_config(self._config_class(decoder_config=dict(settings)).decoder_config)

    def decoder(self, job: Job) -> Decoder:
        return real_decoder(job, Recipe(build=self.build_decoder, small=_SMALL, pretrained=PRETRAINED, **SIZES))

    def stage(
        self, decoder: Any, device: torch.device, extra: Mapping[str, object], *, graphs: bool, streaming: bool
    ) -> Any:
        """The stage, through its own `__init__` and `load_weights`, which read the settings and capture the graphs."""
        config = Double(decoder_config=decoder.config, output_sample_rate=SIZES["sample_rate"])
        loading = replaced(
            self._module,
            **{
                _CONFIG: Double(from_pretrained=lambda *path, **options: config),
                _DECODER: Double(_from_config=lambda *config, **options: decoder),
            },
            **dict.fromkeys(["DefaultModelLoader", "AutoWeightsLoader", "WeightsMapper"], NoCheckpoint),
        )
        # The decoder is shared, and already has its device, its dtype and what it derives from them.
        in_place = replaced(decoder, to=lambda *place, **options: decoder, precompute_snake_caches=lambda: None)
        with loading, in_place, capturing_on(device) as seen_device:
            model = {"async_chunk": streaming, "enforce_eager": not graphs, "dtype": decoder.dtype, "revision": None}
            settings = vllm_config(seen_device if graphs else device, extra, **model)
            settings.load_config = None
            stage = construct(self._cls, settings)
            stage.load_weights(())
        return stage


def chunk_settings(cadence: Cadence) -> dict[str, object]:
    first, *more = cadence.first_frames
    settings = {"codec_chunk_frames": cadence.steady_frames, "codec_left_context_frames": WINDOW_FRAMES}
    ramp = {"codec_chunk_ramp": [first, *more, cadence.steady_frames]} if more else {}
    return {**settings, **ramp, "initial_codec_chunk_frames": first}


class StageStream:
    """Sends each chunk as the release's producer does. A voice reference travels once, with the first."""

    def __init__(self, stage: Any, *, keeps_state: bool) -> None:
        self._stage, self._keeps_state = fresh_copy(stage), keeps_state
        self._sent: dict[str, tuple[int, torch.Tensor]] = {}

    def _payload(self, piece: Piece) -> tuple[torch.Tensor, Info]:
        first, none = piece.request_id not in self._sent, piece.codes[:, :0]
        voice = none if piece.reference is None else piece.reference
        voice_frames, earlier = self._sent.get(piece.request_id, (voice.shape[1], none))
        self._sent[piece.request_id] = voice_frames, torch.cat([earlier, piece.codes], dim=1)
        context = none if self._keeps_state else earlier[:, -WINDOW_FRAMES:]
        reference = voice_frames if first or not self._keeps_state else 0
        meta: Info = {"left_context_size": reference + context.shape[1], "finished": torch.tensor(piece.last)}
        if reference:
            meta |= {"ref_context_size": reference, "ref_context_request_id": piece.request_id}
            meta |= {"ref_context_included": first}
        if self._keeps_state:
            meta["request_id"] = piece.request_id
        return torch.cat([voice, context, piece.codes], dim=1), {"meta": meta}

    def step(self, pieces: Sequence[Piece]) -> Mapping[str, Any]:
        ids, infos = zip(*map(self._payload, pieces), strict=True)
        named: dict[str, Any] = {IDS: [piece.request_id for piece in pieces]}
        outputs = run_stage(self._stage, ids, list(infos), **named)
        for piece in pieces:
            if piece.last:
                self.abort(piece.request_id)
        return by_request(pieces, outputs)

    def abort(self, request_id: str) -> None:
        """The runner does the same when a request has finished."""
        del self._sent[request_id]
        finish(self._stage, request_id)
