"""The `bitwise` method for crops: the causal-prefix, poison and singleton oracles around a real decoder."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import torch
from hypothesis import strategies as st

from ....oracles.bits import bit_difference, differing, impact_in_place, locate, with_snr
from ....oracles.crop import Origin, Span, judge_spans, timeline
from ....oracles.crop_cases import MAX_REQUESTS, Call, CropCase, Graphs, Request
from ....oracles.envelope import Envelope
from ....oracles.geometry import Geometry, Interval
from ....oracles.mismatch import Audio, Kind, Mismatch
from ....reports.model import Measurement
from ....sweeps.crop import crop_cases
from ....sweeps.simplify import simpler_crops
from ...arithmetic.mode import is_shape_free, shape_free
from ...arithmetic.unseen import nothing_unseen
from ...errors import SeamproofError, describe
from ...graphs.capture import as_if_capturing, graph_kind
from ...weights.decoder import Decoder
from ..sweep import Job, Sweep
from .driver import AXES, Answer, CropSubject, Driver, drop_first_sample
from .tap import Decode, Decoded

# Voices that no request speaks: the oracle's companions, and the poison.
_STRANGER, _POISON = MAX_REQUESTS, 2 * MAX_REQUESTS


def _cut(decode: Decode, extra_samples: int) -> Decode:
    def decode_and_cut(codes: torch.Tensor) -> torch.Tensor:
        audio = decode(codes)
        return audio[..., : max(0, audio.shape[-1] - extra_samples)]

    return decode_and_cut if extra_samples else decode


class BitwiseCrop:
    def __init__(self, subject: CropSubject, decoder: Decoder) -> None:
        self._subject, self._decoder = subject, decoder
        self.driver = Driver(
            subject,
            decoder=self._trimmed,
            codes=decoder.codes,
            device=decoder.device,
            module=decoder.module,
            keep_decodes=True,
        )
        # A request is the start of its voice's utterance, so one decode serves every width and context below it.
        self._independent = lru_cache(maxsize=512)(self._decode_independently)
        self._replays_compared: set[object] = set()

    def _trimmed(self, geometry: Geometry) -> Decode:
        """The decoder with the case's trim. Cutting more off its end leaves it causal."""
        own = self._decoder.geometry
        if geometry.hop_samples != own.hop_samples or geometry.trim_samples < own.trim_samples:
            raise SeamproofError(
                f"the case needs hop {geometry.hop_samples} and trim {geometry.trim_samples}, but this decoder has "
                f"{own.hop_samples} and {own.trim_samples}; use the --weights that it was found with"
            )
        return _cut(self._decoder.decode, geometry.trim_samples - own.trim_samples)

    def _decode_independently(self, voice: int, batch: int, row: int, frames: int, replayed: bool) -> torch.Tensor:
        """The voice's utterance, eagerly, at a given shape and row, with strangers in the other rows."""
        rows = [self.driver.window(voice if index == row else _STRANGER + index, frames) for index in range(batch)]
        with as_if_capturing(replayed):
            return self._decoder.decode(torch.stack(rows))[row].to("cpu", copy=True)

    def _poisoned(self, answer: Answer) -> torch.Tensor | None:
        """The request's output when every companion and all padding hold other codes."""
        call = answer.call
        voices = [answer.voice if row == answer.row else _POISON + row for row in range(len(call.requests))]
        windows = [self.driver.window(voice, each.frames) for voice, each in zip(voices, call.requests, strict=True)]
        own = windows[answer.row].clone()

        def poison(codes: torch.Tensor) -> torch.Tensor:
            poisoned = torch.stack([self.driver.window(_POISON + row, codes.shape[-1]) for row in range(len(codes))])
            for row in Decoded(codes, codes, replayed=False).rows_holding(own):
                poisoned[row, :, : own.shape[-1]] = own
            return poisoned

        tap, new_engine = self.driver.mounted(answer.case.geometry, self.driver.plan(answer.case))
        tap.decodes, tap.poison = [], poison
        try:
            return torch.as_tensor(new_engine()(windows, call)[answer.row]).to("cpu", copy=True)
        except Exception:
            return None
        finally:
            tap.poison = None

    def _whereabouts(self, answer: Answer, decoded: Decoded, row: int, owed: Interval) -> list[Span] | None:
        """Which samples of the engine's own decode the request got, if it got a plain slice."""
        if not answer.audio.numel():
            return []
        for index in sorted(range(len(decoded.audio)), key=lambda index: index != row):
            if (start := locate(answer.audio, decoded.audio[index], near=owed.start)) is not None:
                origin: Origin = "own" if index == row else "foreign"
                return [Span(origin, start, start + answer.audio.numel())]
        return None

    def _outside_envelope(self, answer: Answer, alone: torch.Tensor, owed: Interval) -> tuple[str | None, float]:
        """For a decoder that is not causal: how the output is further from the singleton's than rounding explains,
        and how far a sample may be. `alone` is the singleton's whole window."""
        got, expected = answer.audio.cpu(), alone[:, owed.start : owed.stop]
        if got.shape != expected.shape or got.dtype != expected.dtype or not got.numel() or got.isnan().any():
            return bit_difference(got, expected), 0
        if self._decoder.in_float64 is None:
            raise SeamproofError("the decoder is not causal and has no float64 form, so padded windows have no oracle")
        window = self.driver.window(answer.voice, answer.call.requests[answer.row].frames)
        envelope = Envelope.measure(alone, self._decoder.in_float64(window[None]))[owed.start : owed.stop]
        breach = envelope.breach(got)
        return breach and f"not the singleton decode: {breach}", envelope.allowed(got)

    def _judge_answer(self, answer: Answer) -> Mismatch | None:
        case, call, got = answer.case, answer.call, answer.audio.cpu()
        frames, owed = call.requests[answer.row].frames, case.owed(call, answer.row)
        if not owed.samples and not got.numel():
            return None
        window = self.driver.window(answer.voice, frames)
        places = [(decoded, row) for decoded in answer.decodes for row in decoded.rows_holding(window)]
        if not places:
            return answer.mismatch("wrong-value", "the request's codes never reached the decoder as they were given")
        decoded, row = places[-1]
        batch, _, width = decoded.codes.shape
        padded = width > frames
        # Only a causal decoder is owed the same with its genuine future in place of the padding.
        comparable = self._decoder.causal or not padded
        by_bits, alone = comparable or is_shape_free(), is_shape_free() or not comparable
        shape = (1, 0, frames, False) if alone else (batch, row, width, decoded.replayed)
        whole = self._independent(answer.voice, *shape)
        expected = whole[:, owed.start : owed.stop]
        difference, allowed = (
            (bit_difference(got, expected), 0) if by_bits else self._outside_envelope(answer, whole, owed)
        )
        self.driver.counters["bitwise_comparisons" if by_bits else "envelope_comparisons"] += 1

        # The narrowest request has the most padding beside it. It gets the poison control, as does any that failed.
        narrowest = min(range(len(call.requests)), key=lambda index: call.requests[index].frames)
        exposed = by_bits and (padded or batch > 1) and (difference or answer.row == narrowest)
        poisoned = self._poisoned(answer) if exposed else got
        moved = "the engine raised" if poisoned is None else bit_difference(poisoned, got)
        if not difference and not moved:
            return self._replay_differs(answer, decoded) if answer.row == 0 else None

        spans = self._whereabouts(answer, decoded, row, owed)
        mismatch = None if spans is None else judge_spans(case, answer.call_index, answer.row, spans, self.rate)
        if mismatch is None:
            leaks = (moved and not got.isnan().any()) or (not comparable and spans is not None)
            if is_shape_free() and difference and spans and not leaks:
                leaks, cause = self._moved_by_shape(answer, decoded, row, owed)
                difference = f"{cause}: {difference}"
            kind: Kind = ("padding" if padded else "foreign") if leaks else "wrong-value"
            mismatch = answer.mismatch(kind, difference or "the output depends on companions or padding")
            other = expected if difference or poisoned is None else poisoned
            impact = impact_in_place(got, other, self.rate, allowed=allowed)
            mismatch = replace(
                mismatch, timeline=timeline(case, call, answer.row, [owed] if spans else []), impact=impact
            )
        elif difference:
            impact = with_snr(mismatch.impact, got, expected, self.rate)
            mismatch = replace(mismatch, detail=(*mismatch.detail, f"oracle    {difference}"), impact=impact)
        tensors = {"expected": expected, "actual": got}
        if exposed and poisoned is not None:
            tensors["poisoned"] = poisoned
        control = (f"poison    {moved or 'no bit moved'}",) if exposed else ()
        audio = Audio(self.rate, tensors, before=whole[:, : owed.start])
        return replace(mismatch, detail=mismatch.detail + control, audio=audio)

    def _moved_by_shape(self, answer: Answer, decoded: Decoded, row: int, owed: Interval) -> tuple[bool, str]:
        """Whether the padded width alone takes the decoder from the request's own decode, and what does, in words."""
        frames, (batch, _, width) = answer.call.requests[answer.row].frames, decoded.codes.shape
        alone, wider, placed = (
            self._independent(answer.voice, *shape, False)[:, owed.start : owed.stop]
            for shape in ((1, 0, frames), (1, 0, width), (batch, row, width))
        )
        if bit_difference(wider, alone):
            return True, f"the decoder's output depends on the width, here {width} frames"
        if bit_difference(placed, alone):
            return False, f"the decoder's output depends on its place, here row {row} of {batch}"
        return False, "not the request's own decode"

    def _replay_differs(self, answer: Answer, decoded: Decoded) -> Mismatch | None:
        """A replay against an eager decode of the very same bucket, padding and all. Once for each shape."""
        key = (answer.case.geometry, decoded.codes.shape)
        if not decoded.replayed or key in self._replays_compared:
            return None
        with as_if_capturing():
            eager = self._trimmed(answer.case.geometry)(decoded.codes)
        if difference := bit_difference(decoded.audio, eager):
            evidence = Audio(self.rate, {"expected": eager.cpu(), "actual": decoded.audio.cpu()})
            mismatch = answer.mismatch("wrong-value", f"graph against eager: {difference}")
            return replace(mismatch, audio=evidence, impact=impact_in_place(decoded.audio[0], eager[0], self.rate))
        self._replays_compared.add(key)
        return None

    @property
    def rate(self) -> int:
        return self._decoder.sample_rate

    def judge(self, case: CropCase) -> list[Mismatch]:
        return self.driver.run(case, self._judge_answer)

    def control(self, case: CropCase) -> list[Mismatch]:
        return self.driver.run(case, self._judge_answer, plant=drop_first_sample)

    def _without_kernel_rounding(self, case: CropCase) -> Measurement:
        name, answers = "differs from a singleton decode, the engine's output if shape-free", list[Answer]()
        crop, owed = BitwiseCrop(self._subject, self._decoder), case.owed(case.calls[0], 0)
        try:
            with nothing_unseen(self._decoder.device), shape_free():
                crop.driver.run(case, answers.append)
                alone = crop._independent(0, 1, 0, case.calls[0].requests[0].frames, False)[:, owed.start : owed.stop]
        except SeamproofError as error:
            return Measurement(name, None, f"({describe(error).partition(';')[0]})")
        if not answers or (answers[0].audio.shape, answers[0].audio.dtype) != (alone.shape, alone.dtype):
            return Measurement(name, None, "(the engine gave no such output)")
        samples = len(differing(answers[0].audio, alone))
        return Measurement(
            name, samples, f"of {alone.numel():,} samples, so it is {'logic' if samples else 'kernel rounding'}"
        )

    def singleton_measurements(self, case: CropCase) -> Iterator[Measurement]:
        """The first request against a decode of it alone, beside two decodes that no crop has touched."""
        call, answers = case.calls[0], list[Answer]()
        self.driver.run(case, answers.append)
        frames, owed = call.requests[0].frames, case.owed(call, 0)
        with torch.inference_mode():
            alone, equal, wider = (
                self._independent(0, batch, 0, width, False)[:, owed.start : owed.stop]
                for batch, width in ((1, frames), (len(call.requests), frames), (len(call.requests), call.width_frames))
            )
        compared = {"control at equal widths": equal, "control at the engine's shape": wider}
        if answers and answers[0].audio.shape == alone.shape and answers[0].audio.dtype == alone.dtype:
            compared["the engine's output"] = answers[0].audio.cpu()
        for name, audio in compared.items():
            largest = float((audio.double() - alone.double()).abs().max()) if alone.numel() else 0.0
            unit = f"of {alone.numel():,} samples, by at most {largest:.2g}"
            yield Measurement(f"differs from a singleton decode, {name}", len(differing(audio, alone)), unit)
        if not is_shape_free() and bit_difference(compared.get("the engine's output", alone), alone):
            yield self._without_kernel_rounding(case)


def bitwise_sweep(subject: CropSubject, decoder: Decoder, job: Job) -> Sweep[CropCase]:
    setup = decoder.vet()
    own, quick = decoder.geometry, job.profile == "quick"
    # A decoder that looks ahead says nothing until its window is wider than the look.
    silent_frames = own.trim_samples // own.hop_samples
    max_frames = silent_frames + {"quick": 12, "ci": 36}.get(job.profile, 72)
    graphs = None
    if job.path == "graph":
        buckets = (8 + silent_frames, 64) if quick else (4 + silent_frames, 16 + silent_frames, 64)
        graphs = Graphs(buckets, (1, 2))
    named = dict(subject.named(own, graphs))
    whole_frames = (silent_frames + 1) * own.hop_samples
    trims = [own.trim_samples] * 2 + (
        [] if (quick and graphs) or not subject.other_geometries else [whole_frames - 1, whole_frames]
    )
    crop = BitwiseCrop(subject, decoder)
    small = CropCase(own, (Call((Request(silent_frames + 2),)),), graphs)
    first = next(iter(named.values()), small)
    return Sweep(
        case_type=CropCase,
        judge=crop.judge,
        control=partial(crop.control, small),
        axes=AXES,
        named=named,
        strategy=crop_cases(
            geometry=st.sampled_from([Geometry(own.hop_samples, trim) for trim in trims]),
            max_frames=min(max_frames, 8 + silent_frames) if quick and graphs else max_frames,
            max_batch={"quick": 2, "ci": 3}.get(job.profile, 4),
            max_calls=2,
            graphs=st.just(graphs) if graphs else None,
            domain=subject.domain,
        ),
        shrink_budget=10 if quick else 30,
        simpler=simpler_crops,
        shipped=subject.shipped,
        decoder=decoder,
        measure=tuple if graphs else partial(crop.singleton_measurements, first),
        setup={**setup, "graphs": graph_kind(job.device) if graphs else "none"},
        counters=crop.driver.counters,
    )
