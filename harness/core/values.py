"""The method `values`: a real decoder behind a stream, against what each request is owed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from ...oracles.bits import bit_difference
from ...oracles.envelope import RMS_FACTOR, as_floats, moved, rms
from ...oracles.mismatch import Mismatch
from ...oracles.schedule import AXES, MAX_SLOTS, Request, Schedule
from ...oracles.seams import Owed, SeamMismatch, closeness, judge, judge_request
from ...oracles.snr import decibels
from ...oracles.transcript import Chunk, Transcript
from ...reports.model import Seam, storable_db, worst_seam
from ..errors import SeamproofError, Unsupported
from .diagnosis import Cause, Diagnosis, with_cause
from .forgetting import Forgetting, wearing_out
from .impacts import stored
from .player import Player, Subject
from .promptness import Promptness
from .sweep import Job, Sweep

# By profile, for a cheap decoder and a costly one: the longest of the requests of every length, the longest generated
# request, and the frames that shrinking may play.
_EFFORT = {
    "quick": ((64, 60, 20_000), (0, 12, 400)),
    "ci": ((128, 150, 60_000), (16, 30, 1_500)),
    "release": ((256, 300, 200_000), (64, 150, 10_000)),
}
# A costly decoder is played a part of the generated schedules, which repeat this many utterances.
_COSTLY_VOICES = {"quick": 6, "ci": 24, "release": 48}


def _is_exact(got: torch.Tensor, owed: Owed) -> bool:
    """Engines may hand 16-bit floats on as wider ones, and an aborted request has only the start of its audio."""
    return bit_difference(got.double(), owed.envelope.exact[: len(got)].double()) is None


class Values:
    def __init__(self, subject: Subject, job: Job) -> None:
        self._player = Player(subject, job)
        self._subject, self._diagnosis, self.sampled = subject, Diagnosis(self._player), self._player.sampled
        self._forgetting, self.promptness = Forgetting(self._player), Promptness(self._player)
        self._hoarding: set[Schedule] = set()
        self._is_narrow = torch.finfo(subject.truth.dtype).bits < 32 or job.dtype != torch.float32
        self._asked_dtype = job.dtype
        # Where the allowance is wide, a companion could leak in beneath it.
        self._poisons = subject.approximate_db is not None or bool(subject.truth.narrow) or self._is_narrow
        self._has_a_bar = bool((subject.promise or subject.sampled) and job.min_snr_db)
        self._shrink_frames = _EFFORT[job.profile][subject.costly][2]
        self._cuts: dict[Schedule, list[tuple[int, int]]] = {}
        self.seam: Seam | None = None
        self._by_bits = job.arithmetic == "shape-free" and subject.approximate_db is None
        if self._by_bits:
            # What was decoded while the subject was built is in native arithmetic.
            subject.truth.forget()

    def _leaks(self, transcript: Transcript) -> Iterator[Mismatch]:
        schedule = transcript.schedule
        newest = max(range(len(schedule.requests)), key=lambda request: schedule.lives()[request].start)
        for changed in (set(range(len(schedule.requests))) - {newest}, {newest}):
            for request in self._diagnosis.hearers(transcript, changed)[:1]:
                summary = "the audio is as close to the one-shot decode as it must be"
                heard = SeamMismatch(
                    ("foreign",), summary, schedule.heading(request), (request, "leak"), request=request
                )
                yield with_cause(heard, self._diagnosis.leak(transcript, request))
                return

    def judge_once(self, schedule: Schedule) -> list[Mismatch]:
        """With no second run, so its kinds are only those that alignment shows."""
        transcript = self._player.play(schedule)
        return judge(transcript, [self._player.owed(transcript, n) for n in range(len(schedule.requests))])

    def judge(self, schedule: Schedule) -> list[Mismatch]:
        asked = replace(schedule, settings=()) if self._subject.any_settings else schedule
        if (fitted := self._subject.domain.fit(asked)) != asked:
            other = "its requests" if fitted.requests != schedule.requests else "its slots, ids or settings"
            raise Unsupported(f"this engine cannot be given the case, because of {other}")
        transcript, kept = self._forgetting.play(schedule)
        owed = [self._player.owed(transcript, request) for request in range(len(schedule.requests))]
        for request, own in enumerate(owed if self._by_bits else ()):
            if len(audio := transcript.audio(request)):
                self._subject.counters["bitwise_comparisons" if _is_exact(audio, own) else "envelope_comparisons"] += 1
        one_shots = self._player.seams_against(schedule, owed)
        measured = (
            closeness(audio, own)
            for request, own in enumerate(one_shots)
            if len(audio := transcript.audio(request))
            and (len(audio) == len(own.envelope.exact) or request not in transcript.ended)
        )
        self.seam = worst_seam(Seam(storable_db(each.snr_db), each.within_rounding) for each in measured)
        ways: dict[object, list[Mismatch]] = {}
        for mismatch in judge(transcript, owed):
            ways.setdefault(mismatch.kinds, []).append(mismatch)
        found = []
        for first, *others in ways.values():
            # Requests that are wrong in one way are explained once, and all count towards how wrong the case is.
            if isinstance(first, SeamMismatch):
                self._cuts.setdefault(schedule, []).append((first.request, first.through_frames))
                first = self._diagnosis.explain(transcript, first)
            observed, size = ([getattr(each, name) for each in (first, *others)] for name in ("observed", "wrong_by"))
            impact = max((each.impact for each in (first, *others)), key=lambda each: stored(each).gravity)
            found.append(replace(first, observed=observed, wrong_by=sum(filter(None, size)) or None, impact=impact))
        if self.sampled and not found:
            found += self.sampled.strays(transcript)
        found += self._player.short_of_context(transcript)
        seen = {kind for each in found for kind in each.kinds}
        # A known fault must hide no other, and one fault must not show twice.
        goes_on = transcript.played_out and "raised" not in seen
        if self._poisons and goes_on and len(schedule.requests) > 1 and not seen & {"foreign", "state-left"}:
            found += self._leaks(transcript)
        if self._has_a_bar and not found:
            cause: Cause = (
                ("wrong-context",),
                "each chunk is the decode of its window, so the windows are too short",
            )
            found += [with_cause(low, cause) for low in judge(transcript, one_shots) if isinstance(low, SeamMismatch)]
        if stale := next((each.kinds for each in found if "state-left" in each.kinds), None):
            # State that is heard may be the state that is kept, so that makes the finding worse and is no other.
            found += [replace(each, kinds=stale, wrong_by=1) for each in kept]
        elif goes_on:
            found += kept or self.promptness.judge(transcript, only_held=bool(seen & {"lost", "foreign"}))
            self._hoarding |= {schedule} if kept else set()
        return found

    def simpler(self, schedule: Schedule) -> Iterator[Schedule]:
        """First the wrong request, alone and ending where it goes wrong. The budget counts frames."""
        from ...sweeps.schedules import simpler_schedules

        if schedule in self._hoarding:
            return
        cuts = []
        for index, frames in self._cuts.get(schedule, []):
            cut = schedule.swapping(index, schedule.requests[index].first(frames))
            cuts += [each for each in (cut.only(index), cut) if each.size < schedule.size]
        for candidate in (*cuts, *simpler_schedules(schedule)):
            if candidate.frames <= self._shrink_frames and self._subject.domain.fit(candidate) == candidate:
                self._shrink_frames -= candidate.frames
                yield candidate

    def control(self) -> list[Mismatch]:
        """The engine is given one wrong frame. That must show in the frame's own audio, and in what follows it.

        The second is the ceiling on rounding: if a wrong past can hide in it, so can a past that was lost.
        """
        truth, schedule = self._player.truth, self._subject.domain.fit(Schedule((Request((4, 4, 4)),)))
        (request,) = schedule.requests
        said, frame = truth.said(request), sum(request.pieces) // 3
        codes = said.codes.clone()
        codes[:, frame] = truth.other_codes(codes)[:, frame]
        transcript = self._player.play(schedule, [said._replace(codes=codes)])
        got = transcript.audio(0)
        owed = replace(self._player.owed(transcript, 0), required_db=None)
        expected, after = owed.envelope.exact, (frame + 1) * truth.hop_samples
        caught = judge(transcript, [owed])
        if owed.approximate_db is not None:
            if not caught:
                raise SeamproofError(f"min_snr_db={owed.approximate_db:g} lets a wrong frame pass; ask for more")
            return caught
        if caught and len(got) == len(expected) and moved(expected[after:], got[after:], by=1e-3):
            later = replace(transcript, chunks=[[Chunk(0, expected[:after]), Chunk(0, got[after:])]])
            caught = list(filter(None, [judge_request(later, 0, owed)]))
        if not caught and self._by_bits and not self._subject.counters["envelope_comparisons"]:
            # No request has needed the allowance, so it does not matter how wide that is.
            caught = [] if _is_exact(got, owed) else [Mismatch(("wrong-value",), "the wrong frame moved bits", ())]
        if not caught:
            snr_db = decibels(rms(as_floats(expected)) ** 2, (RMS_FACTOR * owed.envelope.rounding.burst) ** 2)
            remedy = "let the engine compute in float32" if self._is_narrow or truth.narrow else "use other weights"
            raise SeamproofError(
                f"rounding explains an SNR as low as {snr_db:.0f} dB, and a planted fault passes in that, so a pass "
                f"would mean nothing; {remedy if self._asked_dtype == torch.float32 else 'use --dtype float32'}"
            )
        return caught


def values_sweep(subject: Subject, job: Job) -> Sweep[Schedule]:
    from ...sweeps.schedules import (
        QUICK_FRAMES,
        each_choice,
        every_length,
        long_schedules,
        pinned_schedules,
        schedules,
    )

    decoder, domain, costly = subject.truth.as_decoder(), subject.domain, subject.costly
    level = decoder.require_alive()
    values, (lengths, generated_frames, _) = Values(subject, job), _EFFORT[job.profile][costly]
    longest = min(domain.max_frames, QUICK_FRAMES) if job.profile == "quick" else domain.max_frames
    thorough = not costly or job.profile == "release"
    subject.truth.counters = subject.counters
    if sampled := values.sampled:
        sampled.require_voices()

    def also() -> Iterator[Schedule]:
        yield from sampled.schedules() if sampled else ()
        yield from every_length(domain, lengths)
        yield from subject.also()
        yield from each_choice(domain) if subject.rows else ()
        yield from long_schedules(domain, longest, variations=thorough)
        yield from values.promptness.schedules()
        yield from wearing_out(subject, job.profile)

    return Sweep(
        case_type=Schedule,
        judge=values.judge,
        judge_once=values.judge_once,
        control=values.control,
        axes=AXES,
        pinned=partial(pinned_schedules, domain),
        also=also,
        strategy=schedules(
            domain,
            max_frames=generated_frames,
            max_requests=min(12, 2 + domain.max_requests) if thorough else 3,
            voices=_COSTLY_VOICES[job.profile] if costly else MAX_SLOTS,
        ),
        shrink_budget=20 if thorough else 4,
        costly=not thorough,
        simpler=values.simpler,
        shipped=subject.shipped,
        seam=lambda schedule: values.seam,
        decoder=decoder,
        setup={
            "graphs": "none",
            **subject.record,
            "device": job.device.type,
            "sample_rate": decoder.sample_rate // subject.truth.channels,
            "output_rms": level,
            "longest_request_frames": longest,
            **({"stopped_short_of_frames": domain.max_frames} if longest < domain.max_frames else {}),
            **({} if subject.approximate_db is None else {"min_snr_db": subject.approximate_db}),
        },
        counters=subject.counters,
    )
