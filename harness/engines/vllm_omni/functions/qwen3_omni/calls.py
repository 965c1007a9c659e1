"""How to call Qwen3-Omni's packer, crop and graph wrapper."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import nn

from ......oracles.crop_cases import Call, Graphs
from .....core.blame import Double, mark_incomplete
from .....core.crops.driver import Engine, Mount
from .....core.crops.grid import Crop
from .....core.instances import constructed_with, fresh_copy, without_layers
from .....errors import SeamproofError, Unsupported
from .....graphs.capture import capturing_on
from .....loading.source import Source, member, require_signature, unknown_signature
from ...codecs.qwen import OMNI_CODEC
from ..names import COUNTS, INFORMATION, LEFT_FIELD, nests_metadata, require_fields, require_keywords

FOLDER = "model_executor.models.qwen3_omni"
PACKER = f"{FOLDER}.qwen3_omni"
CODE2WAV = f"{FOLDER}.qwen3_omni_code2wav"
WRAPPER = "model_executor.models.qwen3_tts.cuda_graph_decoder_wrapper"

CODEBOOKS, GEOMETRY = OMNI_CODEC.codebooks, OMNI_CODEC._geometry

_TINY = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "decoder_dim": 4,
}


def vllm_config(config: object, *, streaming: bool = True) -> Double:
    return Double(model_config=Double(hf_config=config, async_chunk=streaming), quant_config=None)


def transformers_config(**settings: Any) -> Any:
    from transformers.models.qwen3_omni_moe.configuration_qwen3_omni_moe import Qwen3OmniMoeCode2WavConfig

    return Qwen3OmniMoeCode2WavConfig(**settings)


class Qwen3Omni:
    """The target's classes. What differs between releases is read off them, never off a version number."""

    def __init__(self, source: Source) -> None:
        source.require_any("Qwen3-Omni", FOLDER)
        self.source = source
        self._module = source.module(CODE2WAV)
        self.decoder_class = source.registered(CODE2WAV, "Qwen3OmniMoeCode2Wav")
        require_signature(self.decoder_class, vllm_config=None)
        self.has_graphs = hasattr(self.decoder_class, "enable_cudagraph")
        self._weightless, self.packer_class = cache(self._build_weightless), cache(self._find_packer)

    def _build_weightless(self, hop_samples: int) -> Any:
        shape = {"num_quantizers": CODEBOOKS, "codebook_size": OMNI_CODEC.codebook_size, **_TINY}
        rates = {"upsample_rates": (hop_samples,), "upsampling_ratios": ()}
        try:
            with without_layers(self._module):
                return self.decoder_class(vllm_config=vllm_config(Double(**shape, **rates)))
        except Exception:
            # This __init__ looks inside its layers or its config, so it gets real ones.
            return self.decoder_class(vllm_config=vllm_config(transformers_config(**shape, **rates)))

    def decoder(self, mount: Mount) -> Any:
        """An instance of the target's class that decodes with `mount.decode`."""
        with torch.inference_mode(False):
            instance = fresh_copy(mount.module or self._weightless(mount.geometry.hop_samples))
            if mount.module is None:
                # The packer sends codes to wherever the first parameter lives.
                instance.register_parameter("anchor", nn.Parameter(torch.zeros(1, device=mount.device)))
        vars(instance)["forward"] = mount.decode
        if mount.prepare:
            mount.prepare(instance)
        return instance

    @cached_property
    def wrapper_class(self) -> Any:
        if not self.has_graphs:
            raise Unsupported("this target's Qwen3-Omni has no graph path")
        return member(self.source.module(WRAPPER), "CUDAGraphDecoderWrapper")

    @property
    def batched_graphs(self) -> bool:
        return "capture_batch_sizes" in inspect.signature(self.wrapper_class).parameters

    def enable_graphs(self, instance: Any, plan: Graphs, device: torch.device) -> Any:
        """Let the target capture in its own way, but only the shapes of `plan`. Returns its wrapper."""
        shapes = {"capture_sizes": list(plan.bucket_frames)}
        if self.batched_graphs:
            shapes["capture_batch_sizes"] = list(plan.batch_sizes)
        require_signature(self.wrapper_class, "decoder", **shapes)
        require_signature(instance.enable_cudagraph, device=None)
        with constructed_with(self.wrapper_class, **shapes) as wrappers, capturing_on(device) as seen_device:
            instance.enable_cudagraph(device=seen_device)
        if not wrappers:
            raise SeamproofError("enable_cudagraph made no graph wrapper, so the target would go eager in silence")
        return wrappers[-1]

    def crop_method(self, *, called_directly: bool) -> Any:
        crop = member(self.decoder_class, "chunked_decode_streaming")
        context = inspect.signature(crop).parameters.get(LEFT_FIELD)
        if context and isinstance(context.default, int):
            raise unknown_signature(crop, "it takes one context for the whole batch; check 0.18.0 or later")
        if called_directly:
            require_signature(crop, "self", "codes", **{LEFT_FIELD: None, COUNTS: None})
        return crop

    def _find_packer(self) -> Any:
        packer = self.source.registered(PACKER, "Qwen3OmniMoeForConditionalGeneration")
        keywords = dict.fromkeys(["input_ids", "positions", INFORMATION, COUNTS])
        require_fields(self.source, LEFT_FIELD)
        require_keywords(self.source, packer, INFORMATION, COUNTS)
        require_signature(packer.forward, "self", **keywords)
        return packer

    def packer(self, decoder: nn.Module, *, streaming: bool = True) -> Any:
        """The stage around `decoder`. Its `__init__` needs a whole engine, so it gets only what `forward` reads."""
        packer = object.__new__(self.packer_class())
        nn.Module.__init__(packer)
        packer.model_stage, packer.code2wav, packer.model = "code2wav", decoder, decoder
        packer.vllm_config = vllm_config(decoder.config, streaming=streaming)
        packer.code2wav_config = decoder.config
        mark_incomplete(packer)
        return packer

    def run_packer(self, packer: Any, windows: Sequence[torch.Tensor], call: Call) -> Any:
        metas = [{} if r.context_frames is None else {LEFT_FIELD: r.context_frames} for r in call.requests]
        if call.metadata == "no-token-counts" and len(windows) > 1:
            # Flat ids cannot be split without their counts, so only a caller of the crop itself gets here.
            contexts = {LEFT_FIELD: [meta[LEFT_FIELD] for meta in metas if meta]}
            crop = self.crop_method(called_directly=True)
            return crop(packer.code2wav, torch.stack(list(windows)), **contexts, **{COUNTS: None})
        ids = torch.cat([window.reshape(-1) for window in windows])
        infos = [{"meta": meta} if meta and nests_metadata(self.source) else meta for meta in metas]
        counts = {} if call.metadata == "no-token-counts" else {COUNTS: [w.numel() for w in windows]}
        return packer.forward(
            input_ids=ids,
            positions=torch.arange(len(ids), device=ids.device),
            **{INFORMATION: None if call.metadata == "no-request-info" else infos},
            **counts,
        )

    def mount_packer(self, mount: Mount, *, streaming: bool = True) -> Callable[[], Engine]:
        decoder = self.decoder(mount)
        if mount.graphs:
            self.enable_graphs(decoder, mount.graphs, mount.device)

        def new_engine() -> Engine:
            packer = self.packer(fresh_copy(decoder), streaming=streaming)
            return lambda windows, call: self.run_packer(packer, windows, call)

        return new_engine

    def capture(self, mount: Mount) -> Any:
        if mount.graphs is None:
            raise SeamproofError("a case for the graph wrapper must say which graphs to capture")
        wrapper = self.enable_graphs(self.decoder(mount), mount.graphs, mount.device)
        require_signature(member(wrapper, "decode"), "codes")
        return wrapper

    def mount_wrapper(self, mount: Mount) -> Callable[[], Engine]:
        decode = self.capture(mount).decode
        return lambda: lambda windows, call: list(decode(torch.stack(list(windows))))

    def bind_crop(self, mount: Mount) -> Crop:
        decoder = self.decoder(mount)
        if mount.graphs:
            # Only the double can decode, so a crop that goes eager cannot pass for one that used the graph.
            vars(decoder).update(
                forward=_went_eager, _cudagraph_enabled=True, _cudagraph_wrapper=Double(decode=mount.decode)
            )
        crop = self.crop_method(called_directly=True)
        return lambda codes, contexts, frames: crop(
            decoder, codes, **{LEFT_FIELD: contexts, COUNTS: [count * CODEBOOKS for count in frames]}
        )


def _went_eager(codes: object) -> None:
    raise SeamproofError("the crop decodes eagerly although graphs are enabled, so its graph path cannot be checked")


def transformers_mount(source: Source) -> Callable[[Mount], Callable[[], Engine]]:
    """transformers' own whole-utterance decode. It takes no lengths, so its batches have one width."""
    folder = "models.qwen3_omni_moe"
    source.require_any("Qwen3-Omni", folder)
    decoder_class = member(source.module(f"{folder}.modeling_qwen3_omni_moe"), "Qwen3OmniMoeCode2Wav")
    require_signature(member(decoder_class, "chunked_decode"), "self", "codes")

    @cache
    def tiny(hop_samples: int) -> Any:
        return decoder_class(transformers_config(**_TINY, upsample_rates=(hop_samples,), upsampling_ratios=()))

    def mount_decoder(mount: Mount) -> Callable[[], Engine]:
        def new_engine() -> Engine:
            decoder = fresh_copy(tiny(mount.geometry.hop_samples))
            vars(decoder)["forward"] = mount.decode
            return lambda windows, call: list(decoder.chunked_decode(torch.stack(list(windows))))

        return new_engine

    return mount_decoder
