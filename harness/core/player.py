"""Playing schedules on fresh instances of one engine, and saying what each request is owed."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from ...oracles.envelope import Envelope
from ...oracles.mismatch import Mismatch
from ...oracles.schedule import Domain, Schedule, Settings
from ...oracles.seams import Owed
from ...oracles.transcript import Transcript
from ...reports.model import Scalar
from .blame import setting_up
from .own_windows import OwnWindows
from .reading import read_audio
from .sampled import Sampled
from .stream import Read, RequestCodes, Stream, drive
from .sweep import Job
from .truth import TRIAL_FRAMES, Truth
from .weighing import Scale
from .windows import Fade, Promise, Windows


@dataclass(frozen=True, kw_only=True)
class Subject:
    """An engine with a real decoder, as the method `values` needs it.

    `start` makes a fresh instance, with some settings other than the shipped ones. `record` says in the result which
    weights ran. `costly` is true of a decoder that takes milliseconds a frame. `approximate_db` is how low a seam may
    go in an engine that approximates on purpose. `shipped` says whether a shipped config produces a schedule.
    An engine with a `promise` decodes windows by design, and is owed those, joined by its `fade`.
    Each lies behind the last `kept_reference` frames of the request's reference, or all of it if that is 0.
    If it `chooses_windows`, its chunks need not be those.
    A `sampled` one draws noise, and is owed what `Sampled` says, whatever its settings of `paces` are.
    With `any_settings`, a stored case may have others than the domain's, and `start` refuses those that it cannot take.

    Each instance lives inside `running`, and is given to `stop` at its end. `read` reads its audio.
    `rows` turns a request's frames into what the engine is given for them. `also` are schedules of its own.

    One that sends `whole_utterances` by design need not stream. One with a `scale` for each instance is worn out by
    many requests in a row, and must not grow with them.
    `in_eval_mode` puts the module of an instance in that mode, if it is not.
    """

    start: Callable[[Settings], Stream]
    truth: Truth
    domain: Domain
    record: dict[str, Scalar]
    costly: bool
    approximate_db: float | None = None
    promise: Promise | None = None
    fade: Fade = lambda settings: torch.zeros(0)
    kept_reference: Callable[[Settings], int] = lambda settings: 0
    chooses_windows: bool = False
    sampled: bool = False
    paces: tuple[str, ...] = ()
    any_settings: bool = False
    shipped: Callable[[Schedule], bool] | None = None
    running: Callable[[], AbstractContextManager[object]] = torch.inference_mode
    stop: Callable[[Stream], None] = lambda stream: None
    read: Read = read_audio
    rows: Callable[[Settings, torch.Tensor], torch.Tensor] | None = None
    also: Callable[[], Iterable[Schedule]] = tuple
    whole_utterances: bool = False
    scale: Callable[[Any], Scale] | None = None
    in_eval_mode: Callable[[], object] | None = None
    counters: Counter[str] = field(default_factory=Counter)


class Player:
    def __init__(self, subject: Subject, job: Job) -> None:
        self.subject, self.truth, self._job = subject, subject.truth, job
        promise = subject.promise
        windows = OwnWindows if subject.chooses_windows else Windows
        self._windows = windows(self.truth, promise, subject.kept_reference, subject.fade) if promise else None
        self.sampled = Sampled(self.truth, subject.domain, self.play, subject.paces) if subject.sampled else None
        self._design = self._windows or self.sampled

    def said(self, schedule: Schedule) -> list[RequestCodes]:
        return list(map(self.truth.said, schedule.requests))

    def _as_rows(self, schedule: Schedule, said: Sequence[RequestCodes]) -> Iterator[RequestCodes]:
        """An aborted talker does not get as far as its ending."""
        for request, own in zip(schedule.requests, said, strict=True):
            if self.subject.rows:
                rows = self.subject.rows(schedule.settings, own.codes)
                begun = max(1, min(own.codes.shape[1], rows.shape[-1] - 1))
                own = own._replace(codes=rows[..., :begun] if request.ending == "abort" else rows, as_rows=True)
            yield own

    @contextmanager
    def started(self, settings: Settings) -> Iterator[Stream]:
        """A fresh instance."""
        self.subject.counters["schedules_played"] += 1
        # An engine that draws noise must draw the same in every run, or a second run would show nothing.
        torch.default_generator.manual_seed(0)
        if self._job.device.type == "cuda":
            torch.cuda.manual_seed(0)
        # The last engine's caches are held by cycles, and a worker's collector seldom runs by itself.
        gc.collect(1)
        with self.subject.running():
            with setting_up("the engine does not start"):
                stream = self.subject.start(settings)
            try:
                yield stream
            finally:
                self.subject.stop(stream)

    def play_on(
        self, stream: Stream, schedule: Schedule, said: Sequence[RequestCodes] = (), **options: Any
    ) -> Transcript:
        """With `said`, the requests say that and not what the schedule names. `options` are those of `drive`."""
        said, job = list(self._as_rows(schedule, said or self.said(schedule))), self._job
        run = partial(
            drive, stream, schedule, said, device=job.device, alive=job.alive, read=self.subject.read, **options
        )
        return self.sampled.watching(stream, run) if self.sampled else run()

    def play(self, schedule: Schedule, said: Sequence[RequestCodes] = (), **options: Any) -> Transcript:
        with self.started(schedule.settings) as stream:
            return self.play_on(stream, schedule, said, **options)

    def owed(self, transcript: Transcript, index: int) -> Owed:
        """Rounding grows along an utterance, so it is measured as far as the request's audio needs it to be."""
        request = transcript.schedule.requests[index]
        truth, frames, measured = self.truth, sum(request.pieces), 0
        envelope = truth.envelope(request)
        if self._design:
            envelope = envelope.around(self._design.owed(transcript, index, envelope))
        got = transcript.audio(index)[: len(envelope.exact)]

        def breach(within: Envelope, samples: int) -> int | None:
            return within[: len(got[:samples])].first_breach(got[:samples])

        widest = envelope.widest(frames)
        while (first := breach(envelope, len(got))) is not None and breach(widest, len(got)) is None:
            # Whole powers of two, so that the requests tried while shrinking share one measurement.
            needed = max(2 * TRIAL_FRAMES, 2 * measured, 1 << (first // truth.hop_samples).bit_length())
            measured = frames if frames <= 2 * TRIAL_FRAMES else min(needed, self.subject.domain.max_frames)
            envelope = truth.envelope(request, measured).around(envelope.exact)
            if measured >= frames or breach(envelope, measured * truth.hop_samples) is not None:
                break
        return Owed(
            envelope=envelope,
            sample_rate=truth.sample_rate,
            hop_samples=truth.hop_samples,
            channels=truth.channels,
            approximate_db=self.subject.approximate_db,
            required_db=None if self._design else self._job.min_snr_db,
        )

    def short_of_context(self, transcript: Transcript) -> list[Mismatch]:
        """Only shipped settings are held to the decoder's reach. An adapter's promise is its author's choice."""
        shipped, schedule = self.subject.shipped, transcript.schedule
        if self._windows and shipped and (not schedule.settings or shipped(schedule)):
            return list(islice(self._windows.too_short(transcript), 1))
        return []

    def seams_against(self, schedule: Schedule, owed: Sequence[Owed]) -> Sequence[Owed]:
        """What seams are measured against: the one-shot decode. A window's count only at its shipped settings."""
        if not self._design:
            return owed
        least_db = self._job.min_snr_db or -math.inf
        one_shots = (self.truth.envelope(request).exact for request in schedule.requests if not schedule.settings)
        return [
            replace(own, envelope=own.envelope.around(one_shot), approximate_db=least_db, required_db=least_db)
            for own, one_shot in zip(owed, one_shots, strict=False)
        ]
