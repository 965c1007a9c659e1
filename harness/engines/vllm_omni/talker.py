"""A model's talker, as the steps that the scheduler sees. It says known codes instead of sampling them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch

from ....fixtures.codes import long_utterance, utterance
from ....oracles.stream_cases import Settings, Talk

TEXT_TOKEN = 7
REFERENCE_FRAMES = "reference_frames"
SEGMENT_STEPS = "segment_steps"

_REFERENCE_START = 2000

Codes = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Step:
    """What one forward pass gives for one request.

    `beside_audio` replaces `output` when another request of the batch has audio in the same pass.
    """

    output: Mapping[str, torch.Tensor] = field(default_factory=dict)
    token: int = TEXT_TOKEN
    beside_audio: Mapping[str, torch.Tensor] | None = None
    has_audio: bool = False
    ends_segment: bool = False


@dataclass(frozen=True, slots=True)
class Ending:
    """How a talker stops: `steps` follow its last row, and with none the finish comes with that row.

    A "session" never finishes. It pauses after every few steps, carries on from where it was, and is closed from
    outside. `rows` lays frames out in the talker's rows.
    """

    steps: tuple[Step, ...] = ()
    reason: Literal["stop", "limit", "session"] = "stop"
    rows: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = lambda frames, future: frames


LIMIT = Ending(reason="limit")


@dataclass(frozen=True, slots=True)
class Moment:
    """What a talker knows at a step: its rows so far, and whether they are those of a session's last segment."""

    rows: torch.Tensor
    session: bool
    last_segment: bool

    @property
    def row(self) -> torch.Tensor:
        """The newest row, `[1, codebooks]`."""
        return self.rows[-1:].clone()


@dataclass(frozen=True, kw_only=True)
class Talker:
    """`prefill` gives the step that reads the prompt, from the reference frames, if that step has no row.

    `pause` is a later step with no audio. Real codes run from `lowest_code` to below `codebook_size`.
    `unsaid` are the keys that its producer also looks for, and can do without.
    """

    codebooks: int
    codebook_size: int
    say: Callable[[Moment], Step]
    endings: Mapping[str, Ending]
    prefill: Callable[[torch.Tensor], Step] | None = None
    pause: Step | None = None
    lowest_code: int = 0
    may_be_silent: bool = True
    unsaid: tuple[str, ...] = ()

    def least_frames(self, ending: str) -> int:
        end = self.endings[ending]
        return int(not (self.may_be_silent and end.reason == "stop" and (end.steps or self.prefill)))

    def most_frames(self, ending: str, steps: int) -> int:
        """The frames of a request that takes `steps`, of which some read the prompt, fill a delay or end it."""
        return steps + 1 - len(write_script(self, Talk((1,), ending), 0, 0).steps)

    def codes(self, voice: int, serial: int, frames: int) -> torch.Tensor:
        """`[frames, codebooks]`, unlike any other request's. `serial` counts the frames of the requests before."""
        if self.codebooks > 1:
            return long_utterance(voice, self.codebooks, self.codebook_size, frames).T.clamp(min=self.lowest_code)
        # Counting down from 0 puts the lowest code and the highest in the first two frames.
        return (-torch.arange(serial, serial + frames) % self.codebook_size)[:, None]

    def reference(self, voice: int, frames: int) -> torch.Tensor:
        codes = utterance(voice, self.codebooks, self.codebook_size)
        return codes[:, _REFERENCE_START : _REFERENCE_START + frames].T.clone()


@dataclass(frozen=True)
class Script:
    """One request written out: its steps, and the real frames of each segment. A parked one's last step closes it."""

    steps: list[Step]
    segments: list[list[Codes]]
    reference: list[Codes]
    reason: str


def as_frames(codes: torch.Tensor) -> list[Codes]:
    return list(map(tuple, codes.tolist()))


def number_in(settings: Settings, name: str, default: int) -> int:
    value = settings.get(name, default)
    return value if isinstance(value, int) else default


def delayed(frames: torch.Tensor, delays: Sequence[int], *, before: int, after: torch.Tensor) -> torch.Tensor:
    """Frame f's codebook q goes in row `f + delays[q]`. `after` holds the frames that fill the last rows up."""
    most = max(delays)
    padded = torch.cat([torch.full((most, len(delays)), before), frames, after[:most]])
    return torch.stack([padded[most - delay : len(padded) - delay, book] for book, delay in enumerate(delays)], dim=1)


def write_script(talker: Talker, talk: Talk, voice: int, serial: int) -> Script:
    ending, options = talker.endings[talk.ending], dict(talk.options)
    session = ending.reason == "session"
    every = number_in(options, SEGMENT_STEPS, 1)
    reference = talker.reference(voice, number_in(options, REFERENCE_FRAMES, 0))
    codes = talker.codes(voice, serial, sum(talk.segments) + talker.codebooks)
    steps: list[Step] = []
    segments, start = [], 0
    for frames in talk.segments:
        real, start = codes[start : start + frames], start + frames
        segments.append(as_frames(real))
        if talker.prefill:
            steps += [talker.prefill(reference)] * talk.prefill_steps
        rows = ending.rows(real, codes[start:])
        for index in range(len(rows)):
            if talker.pause:
                steps += [talker.pause] * talk.pauses.count(index)
            step = talker.say(Moment(rows[: index + 1], session, index // every == (len(rows) - 1) // every))
            steps.append(replace(step, has_audio=True, ends_segment=session and (index + 1) % every == 0))
        steps += ending.steps
        steps[-1] = replace(steps[-1], ends_segment=True)
    steps += [Step()] * talk.parked
    return Script(steps, segments, as_frames(reference), ending.reason)
