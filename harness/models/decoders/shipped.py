"""What a target's deploy files make its decoder stages do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from ....oracles.feeds import Cadence, FeedCase
from ....oracles.stage_cases import StageCall, StageCase, Window
from ...errors import SeamproofError, describe
from ...loading.source import Source


@dataclass(frozen=True)
class Deploy:
    """One deploy file's connector settings, and its decoder stage."""

    settings: dict[str, Any]
    streaming: bool
    max_batch: int
    eager: bool

    @property
    def chunk_frames(self) -> int:
        return int(self.settings.get("codec_chunk_frames", 25))

    @property
    def first_frames(self) -> int:
        first = self.settings.get("initial_codec_chunk_frames") or self.settings.get("codec_chunk_frames_at_begin")
        return int(first or self.chunk_frames)

    def sends(self, window: Window, *, first_repeats: bool) -> bool:
        """Whether a producer makes this window. With `first_repeats`, small chunks go on up to a whole one's length."""
        left, held = (int(self.settings.get(f"codec_{key}_frames", 0)) for key in ("left_context", "right_holdback"))
        if not self.streaming:
            return window.new_frames == window.frames
        small = self.chunk_frames // self.first_frames if first_repeats else 1
        delivered = 0
        for size in [self.first_frames] * small + [self.chunk_frames] * (left // self.chunk_frames + 2):
            if window.context_frames == min(delivered, left):
                if window.holdback_frames == held and window.new_frames == size:
                    return True
                if not window.holdback_frames and 1 <= window.new_frames <= size + max(0, held - 1):
                    return True
            delivered += size
        return False


def deploys(source: Source, pattern: str) -> list[Deploy]:
    """Files that only amend another one are left out."""
    found = []
    for file in sorted((source.folder / "deploy").glob(pattern)):
        try:
            document = yaml.safe_load(file.read_bytes()) or {}
            stage: Any = next((each for each in document.get("stages") or () if each.get("stage_id") == 1), {})
            if "base_config" not in document:
                found += [
                    Deploy(
                        dict(connector.get("extra") or {}),
                        bool(document.get("async_chunk", True)),
                        int(stage.get("max_num_seqs", 64)),
                        bool(stage.get("enforce_eager", False)),
                    )
                    for connector in (document.get("connectors") or {}).values()
                ]
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            raise SeamproofError(f"deploy/{file.name} does not load: {describe(error)}") from None
    return found


def shipped_windows(
    source: Source,
    pattern: str,
    *,
    first_repeats: bool = False,
    applies: Callable[[Deploy, StageCase], bool] = lambda deploy, case: True,
) -> Callable[[StageCase], bool]:
    """Whether one of the deploy files that `applies` to a case leads to all of its calls."""
    files = deploys(source, pattern)

    def makes(deploy: Deploy, call: StageCall) -> bool:
        return (
            (call.described or not deploy.streaming)
            and len(call.requests) <= deploy.max_batch
            and all(deploy.sends(window, first_repeats=first_repeats) for window in call.requests)
        )

    return lambda case: any(applies(file, case) and all(makes(file, call) for call in case.calls) for file in files)


def shipped_feeds(
    source: Source, pattern: str, *, graphs: bool, shortest_reference: int = 0
) -> Callable[[FeedCase], bool]:
    files = [file for file in deploys(source, pattern) if file.streaming and not (graphs and file.eager)]
    return lambda case: any(
        case.cadence == Cadence((file.first_frames,), file.chunk_frames)
        and all(map(case.cadence.kept_by, case.feeds))
        and not any(0 < feed.reference_frames < shortest_reference for feed in case.feeds)
        and all(len(turns) <= file.max_batch for turns in case.steps())
        for file in files
    )
