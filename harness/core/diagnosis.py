"""Finding out why audio is wrong, from second runs with one thing changed. With no evidence, no cause is named."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

import torch
from torch.nn.functional import pad

from ...oracles.envelope import as_floats, moved, rms
from ...oracles.mismatch import Kind, count, in_order
from ...oracles.schedule import Request, Schedule
from ...oracles.seams import SeamMismatch, judge_request
from ...oracles.transcript import Transcript
from .player import Player
from .stream import RequestCodes

Cause = tuple[tuple[Kind, ...], str]
"""The kinds that take the place of those that alignment gave, if any, and the evidence in words."""

_HEARS_THE_GONE: Cause = ("foreign", "state-left"), "it changes with what a request said that had left before it came"
_AFTER_OTHERS: Cause = ("state-left",), "it is right on a fresh engine, and wrong after other requests have left"
_BUCKETS = (2, 4, 8, 16, 32, 64)
# A costly decoder is not run again and again on more frames than this, only to add a sentence.
_SHORT_FRAMES = 64
# How far ahead an engine is looked for to read, for a cheap decoder and a costly one.
_AHEAD_FRAMES = (16, 6)


def _differs(one: Transcript, other: Transcript, request: int) -> bool:
    """How much an aborted request gets can depend on an engine's threads."""
    first, second = one.audio(request), other.audio(request)
    shared = None if request in one.ended else min(len(first), len(second))
    return moved(first[:shared], second[:shared])


class Diagnosis:
    def __init__(self, player: Player) -> None:
        self._player, self._truth = player, player.truth
        self._alone = lru_cache(maxsize=32)(self._play_and_explain)

    def _play(self, schedule: Schedule, request: int) -> tuple[Transcript, SeamMismatch | None]:
        transcript = self._player.play(schedule)
        owed = self._player.owed(transcript, request)
        return transcript, judge_request(transcript, request, owed)

    def _is_right(self, schedule: Schedule, request: int) -> bool:
        transcript, wrong = self._play(schedule, request)
        return not (wrong or transcript.incidents)

    def _is_right_after(self, change: Callable[[], object], schedule: Schedule) -> bool:
        with self._player.started(schedule.settings) as stream:
            change()
            transcript = self._player.play_on(stream, schedule)
        return not judge_request(transcript, 0, self._player.owed(transcript, 0))

    def _other(self, said: RequestCodes) -> RequestCodes:
        reference = None if said.reference is None else self._truth.other_codes(said.reference)
        return RequestCodes(self._truth.other_codes(said.codes), reference, said.marker)

    def hearers(self, transcript: Transcript, changed: Collection[int]) -> list[int]:
        """The other requests whose audio moves when the requests of `changed` say something else."""
        schedule = transcript.schedule
        said = [self._other(each) if n in changed else each for n, each in enumerate(self._player.said(schedule))]
        again = self._player.play(schedule, said)
        kept = (n for n in range(len(said)) if n not in changed and len(again.incidents) == len(transcript.incidents))
        if found := [n for n in kept if _differs(transcript, again, n)]:
            # An engine that does not repeat itself moves whatever the others say.
            again = self._player.play(schedule)
        return [n for n in found if not _differs(transcript, again, n)]

    def leak(self, transcript: Transcript, request: int) -> Cause:
        """For a request that is known to hear others."""
        earlier = transcript.schedule.gone_before(request)
        if earlier and request in self.hearers(transcript, earlier):
            return _HEARS_THE_GONE
        return ("foreign",), "it changes with what other requests say"

    def _from_company(self, transcript: Transcript, request: int) -> Cause:
        """State that requests leave behind is shared by those that overlap too, so that is looked for first."""
        schedule = transcript.schedule
        others = [other for other in range(len(schedule.requests)) if other != request]
        earlier = schedule.gone_before(request)
        if schedule.slots > 1 and others != earlier:
            in_turn = [replace(schedule.requests[each], joins_at=0) for each in (*others, request)]
            again, wrong = self._play(replace(schedule, requests=tuple(in_turn), slots=1), len(others))
            if wrong:
                return _HEARS_THE_GONE if len(others) in self.hearers(again, range(len(others))) else _AFTER_OTHERS
        if request in self.hearers(transcript, others):
            return self.leak(transcript, request)
        if earlier and not self._is_right(schedule.only(*(kept := sorted([*earlier, request]))), kept.index(request)):
            return _AFTER_OTHERS
        return (), "it is right when it is served alone"

    def _paddings(self, request: Request, excess_samples: int, heard_frames: int) -> Iterator[tuple[str, list[int]]]:
        """Ways of padding, in words, and the frames that each puts after every piece that begins in `heard_frames`."""
        pieces = list(filter(None, request.pieces))
        if excess_samples > 0:
            extra = -(-excess_samples // self._truth.hop_samples)
            yield f"{count(extra, 'frame')} of code 0 at the end", [0] * len(pieces[1:]) + [extra]
        for bucket in _BUCKETS:
            extras = [-n % bucket * (end - n < heard_frames) for n, end in zip(pieces, accumulate(pieces), strict=True)]
            if any(extras) and request.span_frames + sum(extras) <= self._player.subject.domain.max_frames:
                yield f"each piece padded with code 0 to a multiple of {bucket} frames", extras

    def _from_padding(self, transcript: Transcript, wrong: SeamMismatch) -> Cause | None:
        """Whether the first wrong samples are those of a one-shot decode with padding put in."""
        request, hop, got = transcript.schedule.requests[0], self._truth.hop_samples, transcript.audio(0)
        said, owed = self._truth.said(request), self._player.owed(transcript, 0)
        stop = min(len(got), (wrong.first // hop + 1) * hop)
        if self._player.subject.promise and not self._truth.envelope(request)[:stop].breach(got[:stop]):
            # It is not the window that was owed, but it takes no padding to get it.
            return None
        pieces = said.codes.split(list(filter(None, request.pieces)), dim=1)
        for words, extras in self._paddings(request, len(got) - len(owed.envelope.exact), wrong.through_frames):
            padded = [pad(piece, (0, extra)) for piece, extra in zip(pieces, extras, strict=True)]
            real = torch.cat([torch.arange(p.shape[1]) < p.shape[1] - n for p, n in zip(padded, extras, strict=True)])
            audio = self._truth.decode(torch.cat(padded, dim=1), said.reference)
            cropped = audio[pad(real.repeat_interleave(hop), (0, len(audio) - len(real) * hop))]
            for heard in (audio, cropped):
                if wrong.first < stop <= len(heard) and not owed.envelope.around(heard[:stop]).breach(got[:stop]):
                    return ("padding",), f"it is the decode with {words}"
        return None

    def _from_context(self, transcript: Transcript, wrong: SeamMismatch) -> Cause | None:
        """Whether the engine is deaf to earlier frames, by as much as would account for its error."""
        schedule, hop = transcript.schedule, self._truth.hop_samples
        said, got = self._truth.said(schedule.requests[0]), transcript.audio(0)
        lead = 0 if said.reference is None else said.reference.shape[1]
        codes = said.codes if said.reference is None else torch.cat([said.reference, said.codes], 1)
        ends = transcript.chunk_ends(0)
        chunk = bisect_right(ends, wrong.first)
        place, step = slice(wrong.first, min(ends[chunk], wrong.first + hop)), transcript.chunks[0][chunk].step

        def with_other_past(frames: int) -> RequestCodes:
            changed = torch.cat([self._truth.other_codes(codes)[:, :frames], codes[:, frames:]], 1)
            return RequestCodes(changed[:, lead:], changed[:, :lead] if lead else None, said.marker)

        def hears(frames: int) -> bool:
            again = self._player.play(schedule, [with_other_past(frames)], last_step=step)
            if len(again.audio(0)) < place.stop:
                # An engine with threads of its own need not deliver in the same step again.
                again = self._player.play(schedule, [with_other_past(frames)])
            return moved(got[place], again.audio(0)[place], by=0)

        past = lead + wrong.first // hop
        if not past or hears(1):
            return None
        deaf = 1 + bisect_left(range(2, past + 1), True, key=hears)
        start = round(ends[chunk - 1] / hop) if chunk else 0
        if (promise := self._player.subject.promise) and lead + start - deaf >= promise(schedule.settings, start)[0]:
            return None
        other = with_other_past(deaf)
        expected = self._truth.envelope(schedule.requests[0]).exact
        right, heard, changed = (as_floats(a[place]) for a in (expected, got, self._truth.decode(*other[:2])))
        if rms(changed - right) < rms(heard - right) / 8:
            return None
        # An engine that is also wrong at a seam whose whole past it hears has some other fault.
        if past > deaf and not self._is_right(schedule.swapping(0, Request((past - deaf, 1))), 0):
            return None
        reach = f"only {count(past - deaf, 'frame')} back" if past > deaf else "no earlier frame"
        further = "its settings promise more" if promise else "the one-shot decode reads further"
        return ("wrong-context",), f"there the engine reads {reach}, and {further}"

    def _from_lookahead(self, transcript: Transcript, wrong: SeamMismatch) -> Cause | None:
        """Whether the first wrong frame's samples are right for an utterance that ends soon after it."""
        subject, hop, got = self._player.subject, self._truth.hop_samples, transcript.audio(0)
        (request,), through = transcript.schedule.requests, wrong.first // hop + 1
        if subject.promise or subject.sampled:
            return None
        stop = min(len(got), through * hop)
        for frames in range(through, min(sum(request.pieces), through + _AHEAD_FRAMES[subject.costly])):
            if not self._truth.envelope(request.first(frames))[:stop].breach(got[:stop]):
                ahead = count(frames - through, "frame")
                return ("wrong-context",), f"there the engine reads only {ahead} ahead, and the decoder reads further"
        return None

    def _from_rows(self, transcript: Transcript, wrong: SeamMismatch) -> Cause | None:
        """Whether whole frames of new audio stand before or after the request's own, where a talker has its markers."""
        got, envelope = transcript.audio(0), self._player.owed(transcript, 0).envelope
        extra, rest = divmod(len(got) - len(envelope.exact), self._truth.hop_samples)
        if not self._player.subject.rows or extra < 1 or rest or wrong.kinds == ("repeated",):
            return None
        silent = not got[len(envelope.exact) :].any()
        rows = self._player.subject.rows(transcript.schedule.settings, self._player.said(transcript.schedule)[0].codes)
        if silent or extra > rows.shape[-1] - sum(transcript.schedule.requests[0].pieces):
            return None
        return ("invalid-frame",), f"it plays {count(extra, 'frame')} more than the talker's rows hold"

    def _explain_alone(self, transcript: Transcript, wrong: SeamMismatch) -> Cause:
        schedule = transcript.schedule
        (request,) = schedule.requests
        if request.end_marker and self._is_right(schedule.swapping(0, replace(request, end_marker=False)), 0):
            return ("invalid-frame",), "it is right when the request ends with no end marker"
        if (in_eval_mode := self._player.subject.in_eval_mode) and self._is_right_after(in_eval_mode, schedule):
            return ("wrong-value",), "it is right once the module is put in eval mode, which decoder() does not do"
        if cause := self._from_rows(transcript, wrong):
            return cause
        if wrong.kinds != ("wrong-value",) or not transcript.audio(0).isfinite().all():
            return (), ""
        fits = len(transcript.audio(0)) <= len(self._truth.envelope(request).exact)
        if fits and (cause := self._from_context(transcript, wrong)):
            return cause
        if self._player.subject.costly and request.span_frames > _SHORT_FRAMES:
            return (), ""
        if cause := self._from_padding(transcript, wrong):
            return cause
        if fits and (cause := self._from_lookahead(transcript, wrong)):
            return cause
        whole = schedule.swapping(0, replace(request, pieces=(sum(request.pieces),)))
        if whole != schedule and self._is_right(whole, 0):
            return (), "it is right when the frames come in one piece"
        return (), ""

    def _play_and_explain(self, schedule: Schedule) -> tuple[SeamMismatch, Cause] | None:
        transcript, wrong = self._play(schedule, 0)
        return (wrong, self._explain_alone(transcript, wrong)) if wrong else None

    def _cause(self, transcript: Transcript, wrong: SeamMismatch) -> Cause:
        alone, lengths_agree = transcript.schedule.only(wrong.request), wrong.kinds in (("wrong-value",), ("shifted",))
        (request,) = alone.requests
        tries = [request]
        if self._player.subject.costly and request.span_frames > _SHORT_FRAMES and lengths_agree:
            # What comes after the first wrong chunk adds nothing but time.
            tries.insert(0, request.first(wrong.through_frames))
        elif lengths_agree:
            # An abort hides a wrong length, and equal frames can make any wrong audio look shifted.
            ended = replace(request, ending="with" if request.ending == "abort" else request.ending)
            tries[:0] = replace(ended, content="random"), ended
        for each in dict.fromkeys(tries):
            if (simpler := alone.swapping(0, each)) == transcript.schedule:
                return self._explain_alone(transcript, wrong)
            if again := self._alone(simpler):
                mismatch, (kinds, words) = again
                return kinds or mismatch.kinds, words if each.words == request.words else ""
        return self._from_company(transcript, wrong.request)

    def explain(self, transcript: Transcript, wrong: SeamMismatch) -> SeamMismatch:
        return with_cause(wrong, self._cause(transcript, wrong))


def with_cause(wrong: SeamMismatch, cause: Cause) -> SeamMismatch:
    kinds, words = cause
    return replace(wrong, kinds=in_order(kinds or wrong.kinds), summary="; ".join(filter(None, [wrong.summary, words])))
