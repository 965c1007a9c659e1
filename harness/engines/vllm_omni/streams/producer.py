"""How a streaming producer is declared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .....oracles.frames import Frame
from .....oracles.stream_cases import MAX_REQUEST_FRAMES, MAX_REQUESTS, Settings, StreamDomain, Value
from ....loading.source import Source
from ..deploy import Deploy, StageSettings
from ..talker import Codes, Talker
from .audio import TracedStage
from .payloads import Reader

# How far a request goes where no deploy file limits it.
_UNLIMITED_STEPS = 2048


@dataclass(frozen=True, kw_only=True)
class Producer:
    """The streaming producer of the first of `pipelines` that the target has.

    `deploys` matches its deploy files. `options` and `request_options` list values
    to try. `least_context` gives the fewest frames of left and right context, from the settings and the frames
    delivered so far. `prelude` is context that comes before the first frame, and `held_frames` how many frames may
    still be waiting when a session is closed; with `stateful_sessions`, a session's chunks need no context.
    `is_invalid` knows a frame that was made from the `later` ones, after the real frames' end.
    `resumable` requests have segments that each start afresh. `adapt` fits the declaration to what the target
    does, and `player` mounts the stage that plays the chunks. `max_frames` caps the longest request, for a
    producer whose cost grows with the square of that.
    """

    pipelines: tuple[str, ...]
    deploys: str
    talker: Talker
    read: Reader
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    request_options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    least_context: Callable[[Settings, int], tuple[int, int]] = lambda settings, delivered: (0, 0)
    prelude: Callable[[Settings], list[Codes]] = lambda settings: []
    held_frames: Callable[[Settings], int] = lambda settings: 0
    is_invalid: Callable[[Frame, list[Codes]], bool] = lambda frame, later: False
    stateful_sessions: bool = False
    resumable: bool = False
    max_frames: int = MAX_REQUEST_FRAMES
    adapt: Callable[["Producer", Source], "Producer"] = lambda producer, source: producer
    player: Callable[[Source], TracedStage] | None = None


def domain_of(producer: Producer, deploys: Sequence[Deploy], *, stage_id: int, segments: bool) -> StreamDomain:
    """With no deploy file, the producer's own defaults apply. Where none limits the scheduler, every request runs."""
    settings: dict[str | None, Settings] = {deploy.name: deploy.settings for deploy in deploys} or {None: {}}
    stages: dict[str | None, StageSettings] = {deploy.name: deploy.stage(stage_id) for deploy in deploys}
    stages = stages or {None: StageSettings()}
    talker = producer.talker
    return StreamDomain(
        deploys=settings,
        max_running={name: stage.max_num_seqs or MAX_REQUESTS for name, stage in stages.items()},
        endings={name: talker.least_frames(name) for name in talker.endings},
        longest={
            (name, ending): min(producer.max_frames, talker.most_frames(ending, stage.max_steps or _UNLIMITED_STEPS))
            for name, stage in stages.items()
            for ending in talker.endings
        },
        options=producer.options,
        request_options=producer.request_options,
        prefills=talker.prefill is not None,
        pauses=talker.pause is not None,
        segments=producer.resumable and segments,
    )
