"""PersonaPlex: a talker whose acoustic codebooks are a step late, and a stage with a streaming Mimi a session."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch

from .....fixtures.small import narrowed
from ....core.blame import Double, quietly, setting_up
from ....core.instances import replaced, twin
from ....core.lookups import Noted, require_read
from ....core.sweep import Job
from ....loading.definitions import definition, home
from ....weights.mimi import CODEC, MAX_FRAMES, SMALL, MimiWeights, build_mimi, flat_layout, mimi_truth, mimi_weights
from ....weights.mimi_conversion import FILE_NAME, checkpoint_folder
from ..pipelines import Pipeline
from ..seams import Model, Mounted, Site
from ..streams.common import AUDIO, CHUNK, CHUNKS, INITIAL, INITIALS, row_under, silent
from ..streams.payloads import increment
from ..streams.producer import Producer
from ..talker import SEGMENT_STEPS, Ending, Talker, delayed, number_in

_CODEC = "model_executor.models.personaplex.personaplex_mimi"
_ACOUSTIC_DELAY = Ending(rows=lambda frames, future: delayed(frames, [0] + [1] * 7, before=0, after=future))

PRODUCER = Producer(
    pipelines=("personaplex",),
    deploys="personaplex.*",
    # `talker_mtp` gives a row at every step after the prompt, with the acoustic codebooks one row late. A duplex
    # session ends a segment after each row.
    talker=Talker(
        codebooks=8,
        codebook_size=2048,
        prefill=silent,
        say=row_under(AUDIO),
        endings={
            "limit": replace(_ACOUSTIC_DELAY, reason="limit"),
            "session": replace(_ACOUSTIC_DELAY, reason="session"),
        },
    ),
    read=increment(8),
    options={**CHUNKS, **INITIALS},
    request_options={SEGMENT_STEPS: (2, 5)},
    held_frames=lambda settings: max(number_in(settings, CHUNK, 25), number_in(settings, INITIAL, 0)) - 1,
)


def _load_stage(pipeline: Pipeline, weights: MimiWeights, sessions: int, layout: Callable[[Any], Any], job: Job) -> Any:
    from transformers import MimiModel

    # Importing a model can put another module object in the package's place, so it is looked up afterwards.
    transformers = sys.modules["transformers"]
    with ExitStack() as stack:
        folder = stack.enter_context(checkpoint_folder(weights))
        model = Noted(model=str(folder), hf_config=Double(mimi_name=FILE_NAME), duplex_max_sessions=sessions)
        stage = pipeline.stage(vllm_config=Double(model_config=model, device_config=Double(device=job.device)))
        if weights.small:
            traits = "streaming_init", "decode_frame"
            codec = home(definition(job.source, _CODEC, "PersonaPlexMimiCodec", *traits, user=pipeline.stage))
            sizes = {"dim": "hidden_size", "num_heads": "num_attention_heads", "ffn": "intermediate_size"}
            stack.enter_context(narrowed(codec, **{name: SMALL[size] for name, size in sizes.items()}))

        def build(config: Any) -> Any:
            with replaced(transformers, MimiModel=MimiModel):
                return layout(build_mimi(weights.settings if weights.small else config))

        stack.enter_context(replaced(transformers, MimiModel=build))
        # vLLM builds and loads a model with its dtype as the default.
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(job.dtype)
        stack.enter_context(quietly())
        stage.load_weights(iter(()))
    require_read(model, "duplex_max_sessions", "the stage")
    return stage.eval()


def _loaded_stage(pipeline: Pipeline, weights: MimiWeights, sessions: int, job: Job) -> Any:
    """Releases that were written before transformers moved Mimi's layers get those layers under their old names."""
    with setting_up("the target's stage does not load"):
        try:
            return _load_stage(pipeline, weights, sessions, flat_layout, job)
        except (AttributeError, RuntimeError):
            with suppress(AttributeError, RuntimeError):
                return _load_stage(pipeline, weights, sessions, lambda model: model, job)
            raise


def _mount(site: Site) -> Mounted:
    sessions = site.deploy.stated(site.deploy.max_sessions, "duplex_session.max_sessions")
    weights = mimi_weights(site.job)
    stage = _loaded_stage(site.pipeline, weights, sessions, site.job)
    truth = mimi_truth(weights, site.job)
    return Mounted(new_stage=lambda _: twin(stage), truth=truth, record=weights.record, max_requests=sessions)


MODEL = Model(pipeline="personaplex", producer=PRODUCER, codec=CODEC, mount=_mount, max_frames=MAX_FRAMES)
