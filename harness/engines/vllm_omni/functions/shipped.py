"""What a target's deploy files make its decoder stages do."""

from collections.abc import Callable

from .....oracles.cadence import Cadence
from .....oracles.schedule import Schedule
from .....oracles.stage_cases import StageCase, Window
from ....loading.source import Source
from .deploy import Deploy, shipped_by


def _cadence(deploy: Deploy) -> Cadence:
    """The first chunk has a size of its own only where the file gives one."""
    steady = deploy.number("codec_chunk_frames")
    own = [name for name in ("initial_codec_chunk_frames", "codec_chunk_frames_at_begin") if deploy.settings.get(name)]
    return Cadence((deploy.number(own[0]) if own else steady,), steady)


def _sends(deploy: Deploy, window: Window, *, first_repeats: bool, holdback: bool) -> bool:
    if not deploy.async_chunk:
        return window.new_frames == window.frames
    left = deploy.number("codec_left_context_frames")
    held = deploy.number("codec_right_holdback_frames") if holdback else 0
    cadence = _cadence(deploy)
    first, steady = cadence.frames(0), cadence.steady_frames
    delivered = 0
    for size in [first] * (steady // first if first_repeats else 1) + [steady] * (left // steady + 2):
        if window.context_frames == min(delivered, left):
            if window.holdback_frames == held and window.new_frames == size:
                return True
            if not window.holdback_frames and 1 <= window.new_frames <= size + max(0, held - 1):
                return True
        delivered += size
    return False


def shipped_windows(
    source: Source,
    names: str,
    *,
    first_repeats: bool = False,
    holdback: bool = False,
    applies: Callable[[Deploy, StageCase], bool] = lambda deploy, case: True,
) -> Callable[[StageCase], bool | None]:
    """Whether one of the deploy files that `applies` to a case leads to all of its calls.

    With `first_repeats`, small chunks go on up to a whole one's length. With `holdback`, windows have right context.
    """

    def makes(deploy: Deploy, case: StageCase) -> bool:
        return applies(deploy, case) and all(
            (call.described or not deploy.async_chunk)
            and all(_sends(deploy, window, first_repeats=first_repeats, holdback=holdback) for window in call.requests)
            and deploy.decodes_together(len(call.requests))
            for call in case.calls
        )

    return shipped_by(source, names, makes)


def shipped_chunks(
    source: Source, names: str, *, graphs: bool, shortest_reference: int = 0
) -> Callable[[Schedule], bool | None]:
    def makes(deploy: Deploy, schedule: Schedule) -> bool:
        cadence = Cadence.of(schedule)
        return (
            deploy.async_chunk
            and not (graphs and deploy.decoder.enforce_eager)
            and all(map(cadence.kept_by, schedule.requests))
            and not any(0 < request.reference_frames < shortest_reference for request in schedule.requests)
            and cadence == _cadence(deploy)
            and all(deploy.decodes_together(len(step.turns)) for step in schedule.steps() if step.turns)
        )

    return shipped_by(source, names, makes)
