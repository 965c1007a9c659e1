"""PersonaPlex: a streaming Mimi, with a slot of state for each request."""

import inspect
import sys
from contextlib import ExitStack
from dataclasses import replace

import torch

from .....fixtures.small import narrowed
from ....core.blame import Double
from ....core.lookups import WatchedDict
from ....errors import Unsupported
from ...mimi import CODEC, MAX_FRAMES, SMALL, MimiWeights, mimi_truth, mimi_weights
from ...mimi_conversion import FILE_NAME, checkpoint_folder
from ..seams import MOST_REQUESTS, Model, Mounted, Options, Site
from ..talking import Talker, TalkerRequest


def _load_codec(weights: MimiWeights, site: Site) -> torch.nn.Module:
    load = site.member("components.mimi_loader", "load_mimi_codec")
    find = site.member("components.mimi_loader", "resolve_mimi_weights")
    codec_class = site.member("components.mimi", "MimiCodec")
    spec = inspect.signature(codec_class).parameters["spec"].default
    with ExitStack() as stack:
        if weights.small:
            small = replace(
                spec,
                dim=SMALL["hidden_size"],
                n_filters=SMALL["num_filters"],
                num_heads=SMALL["num_attention_heads"],
                ffn_dim=SMALL["intermediate_size"],
                codebook_dim=SMALL["codebook_dim"],
            )
            stack.enter_context(narrowed(sys.modules[codec_class.__module__], spec=small))
        folder = stack.enter_context(checkpoint_folder(weights))
        file = find(folder, FILE_NAME)
        codec: torch.nn.Module = load(file, device=site.job.device, mode="decode")
    if (dtype := next(codec.parameters()).dtype) != site.job.dtype:
        raise Unsupported(f"this target runs its Mimi in {str(dtype).removeprefix('torch.')} only")
    return codec


def _options(shipped: Options, chosen: dict[str, int]) -> Options:
    """The shipped config runs one request at a time, and the slots follow the talker's `max_running_requests`."""
    ramp = shipped["chunk_ramp_frames"]
    ramp = [chosen.pop("first_chunk_frames", ramp[0]), *ramp[1:-1], chosen.pop("chunk_frames", ramp[-1])]
    return {**shipped, "num_decode_slots": MOST_REQUESTS, "chunk_ramp_frames": ramp, **chosen}


def _mount(site: Site) -> Mounted:
    weights = mimi_weights(site.job)
    codec, state = _load_codec(weights, site), site.member("payload_types", "PersonaPlexState")
    stream = site.member("request_builders", "lm_stream_output_builder")

    def talker(asked: TalkerRequest) -> Talker:
        def push(row: torch.Tensor) -> None:
            inputs = WatchedDict({"pending_frames": [row], "num_samples": 0})
            asked.send(stream(asked.id, Double(stage_payload=asked.payload, talker_model_inputs=inputs), None))
            inputs.require_read("pending_frames")

        return Talker(push=push, result=lambda rows: state(codes=rows).to_dict())

    return Mounted(
        # The codec has no state of its own, so every instance shares the one that was loaded.
        loaders={"load_codec": lambda *_, **__: (codec, site.job.device)},
        talker=talker,
        truth=mimi_truth(weights, site.job),
        record=weights.record,
        shipped_requests=site.stage.shipped["num_decode_slots"],
    )


MODEL = Model(
    architecture="PersonaPlexForCausalLM",
    folder="personaplex",
    stage="code2wav",
    codec=CODEC,
    mount=_mount,
    max_frames=MAX_FRAMES,
    choices=(
        ("first_chunk_frames", (2, 5)),
        ("chunk_frames", (1, 3, 10, 25)),
        ("max_batch_size", (1, 2)),
        ("num_decode_slots", (8,)),
    ),
    options=_options,
)
