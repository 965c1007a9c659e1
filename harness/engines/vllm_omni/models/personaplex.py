"""PersonaPlex: a talker whose acoustic codebooks are a step late, and a stage with a streaming Mimi a session."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch

from .....fixtures.small import narrowed
from .....oracles.schedule import Domain, Settings
from ....core.player import Subject
from ....core.stream import Piece
from ....core.values import values_sweep
from ....errors import SeamproofError
from ....rigs.blame import Given, quietly, setting_up
from ....rigs.hollow import replaced
from ....rigs.stream_adapter import Adapters
from ....rigs.sweep import Job, Sweep
from ....weights.mimi import CODEC, MAX_FRAMES, SMALL, MimiWeights, build_mimi, flat_layout, mimi_truth, mimi_weights
from ....weights.mimi_conversion import FILE_NAME, checkpoint_folder
from ... import reference
from ..deploy import read_deploys
from ..pipelines import Pipeline, find_pipeline
from ..served import Served, Serving

_SESSION = "duplex_session"
_CHOICES = (("codec_chunk_frames", (1, 2, 7, 25)), ("initial_codec_chunk_frames", (0, 2, 5)), (_SESSION, (1,)))


class _Talker:
    """Row t holds the first codebook of frame t, and the others of frame t - 1. So the last frame takes another row."""

    def __init__(self) -> None:
        self._previous = torch.zeros(CODEC.codebooks, dtype=torch.long)

    def __call__(self, piece: Piece) -> Iterator[dict[str, torch.Tensor]]:
        for frame in (*piece.codes.T.cpu(), *[self._previous.roll(1)] * piece.last):
            yield {"codes.audio": torch.cat([frame[:1], self._previous[1:]])[None]}
            self._previous = frame


def _load_stage(pipeline: Pipeline, weights: MimiWeights, sessions: int, layout: Callable[[Any], Any], job: Job) -> Any:
    from transformers import MimiModel

    # Importing a model can put another module object in the package's place, so it is looked up afterwards.
    transformers = sys.modules["transformers"]
    with ExitStack() as stack:
        folder = stack.enter_context(checkpoint_folder(weights))
        model = Given(model=str(folder), hf_config=Given(mimi_name=FILE_NAME), duplex_max_sessions=sessions)
        stage = pipeline.stage(vllm_config=Given(model_config=model, device_config=Given(device=job.device)))
        if weights.small:
            codec = job.source.module("model_executor.models.personaplex.personaplex_mimi")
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


def seams(job: Job) -> Sweep[Any]:
    source = job.source
    if source.is_reference:
        return reference.seams(job)
    pipeline = find_pipeline(source, "personaplex")
    deploy = next(iter(read_deploys(source, "personaplex.*")), None)
    if deploy is None:
        raise SeamproofError("the target has no deploy/personaplex.yaml; restore it, or update seamproof if it moved")
    sessions = deploy.stated(deploy.max_sessions, "duplex_session.max_sessions")
    longest = deploy.stated(deploy.stage(pipeline.talker).max_steps, "the talker's max_tokens")
    weights = mimi_weights(job)
    stage = _loaded_stage(pipeline, weights, sessions, job)
    serving = Serving(
        source=source,
        pipeline=pipeline,
        adapters=Adapters(source, pipeline.module, pipeline.function),
        talker=_Talker,
        max_running=sessions,
        sample_rate=CODEC.sample_rate,
        device=job.device,
    )

    def start(settings: Settings) -> Served:
        chosen = dict(settings)
        session = bool(chosen.pop(_SESSION, False))
        # A copy that shares the checkpoint's tensors, and nothing that a request could leave state in.
        fresh = copy.deepcopy(stage, {id(tensor): tensor for tensor in stage.state_dict(keep_vars=True).values()})
        return Served(serving, fresh, {**deploy.settings, **chosen}, session=session)

    subject = Subject(
        start=start,
        truth=mimi_truth(weights, job),
        domain=Domain(max_requests=sessions, max_frames=min(longest - 1, MAX_FRAMES), speech=True, choices=_CHOICES),
        record={**weights.record, "producer": pipeline.function},
        costly=True,
        # The front ends make every id unique.
        shipped=lambda case: deploy.async_chunk and not (case.reuses_ids or dict(case.settings).keys() - {_SESSION}),
    )
    return values_sweep(subject, job)
