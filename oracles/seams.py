"""The judge: does each request's streamed audio equal what it is owed?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .alignment import lag
from .envelope import PCM_STEP, RMS_FACTOR, Envelope, as_floats, rms
from .impact import Impact, in_samples
from .mismatch import Audio, Band, Kind, Mismatch, Timeline, count
from .snr import decibels, window_means, window_samples, worst_seam
from .spots import Spot, Spots
from .spotting import find_spots
from .takes import Block, duration
from .transcript import Transcript


@dataclass(frozen=True, kw_only=True)
class Owed:
    """A request's whole audio. An aborted or unfinished request is owed any beginning of it.

    The audio must lie within rounding, unless the engine approximates on purpose and no seam is below
    `approximate_db`. A seam below `required_db` is wrong in either case.
    """

    envelope: Envelope
    sample_rate: int
    hop_samples: int
    channels: int = 1
    approximate_db: float | None = None
    required_db: float | None = None


@dataclass(frozen=True, slots=True)
class SeamMismatch(Mismatch):
    """Wrong audio for `request`, from sample `first` on. Its chunk ends with frame `through_frames - 1`."""

    request: int = 0
    first: int = 0
    through_frames: int = 1


@dataclass(frozen=True, slots=True)
class Closeness:
    """How the samples that both takes have compare. `first_wrong` is None if they are close enough."""

    snr_db: float
    within_rounding: bool
    first_wrong: int | None


def closeness(got: torch.Tensor, owed: Owed) -> Closeness:
    shared = min(len(got), len(owed.envelope.exact))
    expected, actual = as_floats(owed.envelope.exact), as_floats(got[:shared])
    breach = owed.envelope[:shared].first_breach(got[:shared])
    # The signal is the whole utterance, however little of it arrived.
    actual = np.concatenate([actual, expected[shared:]])
    snr_db = worst_seam(expected[:, None], actual[:, None], owed.sample_rate).snr_db
    if breach is not None and owed.approximate_db is None:
        return Closeness(snr_db, False, breach)
    least_db = max(owed.required_db or -math.inf, -math.inf if breach is None else owed.approximate_db or -math.inf)
    if snr_db >= least_db:
        return Closeness(snr_db, breach is None, None)
    power, allowed = np.square(actual - expected), rms(expected) ** 2 / 10 ** (least_db / 10)
    start = int((~(window_means(power, window_samples(owed.sample_rate)) <= allowed)).argmax())
    return Closeness(snr_db, breach is None, start + int((~(power[start:] <= allowed)).argmax()))


def _place(first: int, ends: Sequence[int], owed: Owed) -> str:
    """Where a sample lies among the seams."""
    seams, at = ends[:-1], f"sample {first:,}, {duration(first, owed.sample_rate)} in"
    if not first:
        return "from the first sample"
    if not seams:
        return f"from {at}, in audio with no seam"
    number, seam = min(enumerate(seams, 1), key=lambda pair: abs(pair[1] - first))
    gap = f"{count(abs(first - seam), 'sample')} {'after' if first > seam else 'before'} " if first != seam else ""
    ending = f", {count(ends[-1] - first, 'sample')} before the end" if 0 < ends[-1] - first < abs(first - seam) else ""
    return f"from {gap}seam {number} ({at}{ending})"


def _size(samples: int, owed: Owed) -> str:
    return f"{count(samples, 'sample')} ({duration(samples, owed.sample_rate)})"


def _heard_before(actual: Block, expected: Block, first: int, late: int) -> bool:
    """Whether the `late` samples that were put in at `first` are like those that were due just before it."""
    put_in = actual[max(first, late) : first + late]
    before = expected[max(0, first - late) : first]
    return len(put_in) == len(before) and rms(put_in - before) < 0.7 * rms(put_in)


def _aligned(got: torch.Tensor, owed: Owed, first: int, excess: int, late: int | None) -> tuple[Kind, str]:
    """What lengths and alignment alone show."""
    actual, expected = as_floats(got), as_floats(owed.envelope.exact)
    if broken := int((~np.isfinite(actual)).sum()):
        return "wrong-value", f"{count(broken, 'sample')} of NaN or infinity"
    moved = f"the audio is {_size(abs(late), owed)} {'late' if late > 0 else 'early'}" if late else ""
    if excess < 0:
        return "lost", f"{_size(-excess, owed)} missing" + (f"; {moved}" if late and late != excess else "")
    surplus = f"{_size(excess, owed)} too many" if excess else ""
    if late and late > 0 and excess and _heard_before(actual, expected, first, late):
        return "repeated", f"{surplus}; {moved}"
    if late:
        return "shifted", "; ".join(filter(None, [surplus, moved]))
    return "wrong-value", surplus or "wrong values"


def _impact(kind: Kind, owed: Owed, *, excess: int, late: int, wrong: int, snr_db: float) -> Impact:
    """Audio that has moved differs in every later sample, and a listener gets only the gap or what was put in."""
    lost, extra = max(0, -excess, -late), max(0, excess, late)
    repeated = extra if kind == "repeated" else 0
    wrong = extra - repeated + (0 if late else wrong)
    impact = in_samples(owed.sample_rate, lost=lost, repeated=repeated, wrong=wrong)
    return impact._replace(snr_db=snr_db) if wrong else impact


def _wrong_in_place(got: torch.Tensor, owed: Owed, close: Closeness) -> int:
    """Of the samples that both takes have, those that are further off than they may be."""
    shared = min(len(got), len(owed.envelope.exact))
    if close.first_wrong is None:
        return 0
    if owed.approximate_db is None and not close.within_rounding:
        return owed.envelope[:shared].wrong_samples(got[:shared])
    expected, least_db = as_floats(owed.envelope.exact), max(filter(None, [owed.approximate_db, owed.required_db]))
    error = np.abs(as_floats(got[:shared]) - expected[:shared])
    return int((~(error <= rms(expected) / 10 ** (least_db / 20))).sum())


def _allowance(owed: Owed, close: Closeness) -> str:
    if owed.required_db is not None and (
        close.within_rounding or owed.required_db >= (owed.approximate_db or math.inf)
    ):
        return f"--min-snr asks for {owed.required_db:g} dB"
    if owed.approximate_db is not None:
        return f"min_snr_db asks for {owed.approximate_db:g} dB"
    level, rounding = rms(as_floats(owed.envelope.exact)), RMS_FACTOR * owed.envelope.rounding.burst
    return f"rounding explains {decibels(level**2, rounding**2):.0f} dB"


def _spots(wanted: Block, heard: Block, owed: Owed, request: int, *, pcm: bool) -> Spots:
    rounding, level = owed.envelope.rounding, rms(as_floats(owed.envelope.exact))
    burst = rounding.burst + PCM_STEP * (pcm or rounding.pcm)
    allowed = max(RMS_FACTOR * burst, level / 10 ** ((owed.approximate_db or math.inf) / 20))
    allowed = min(allowed, level / 10 ** (owed.required_db / 20)) if owed.required_db else allowed
    return find_spots(wanted, heard, rounding_rms=burst, allowed_rms=allowed, request=request)


def judge_request(transcript: Transcript, request: int, owed: Owed) -> SeamMismatch | None:
    got, expected = transcript.audio(request), owed.envelope.exact
    excess = len(got) - len(expected)
    excess = excess if request in transcript.ended else max(0, excess)
    close = closeness(got, owed)
    if close.first_wrong is None and not excess:
        return None
    first = min(len(got), len(expected)) if close.first_wrong is None else close.first_wrong
    ends = transcript.chunk_ends(request)
    late = lag(as_floats(expected), as_floats(got), first) if got.isfinite().all() else None
    kind, what = _aligned(got, owed, first, excess, late)
    # Missing or extra samples are measured against silence.
    length = len(expected) + max(0, excess) if request in transcript.ended else len(got)
    wanted, heard = (np.pad(as_floats(take), (0, max(0, length - len(take))))[:length] for take in (expected, got))
    snr_db = worst_seam(wanted[:, None], heard[:, None], owed.sample_rate).snr_db if excess else close.snr_db
    where = _place(first, ends, owed) if close.first_wrong is not None else "at the end"
    size = f"; the worst 20 ms have an SNR of {snr_db:.1f} dB" if math.isfinite(snr_db) else ""
    size += f", and {_allowance(owed, close)}" if size and not excess else ""
    sizes = [len(chunk.audio) for chunk in transcript.chunks[request]]
    chunks = f", in chunks of {', '.join(map(str, sizes[:8]))}{', …' if sizes[8:] else ''}" if sizes[1:] else ""
    bands = [Band("frames", 0, len(expected)), Band("invalid", first, max(length, first + 1))]
    bands += [Band("expected", 0, len(expected)), Band("actual", 0, len(got))]
    return SeamMismatch(
        (kind,),
        f"{where}: {what}{size}",
        (
            *transcript.schedule.heading(request),
            f"got       {count(len(got), 'sample')}{chunks}",
            f"expected  {'' if request in transcript.ended else 'the beginning of '}{count(len(expected), 'sample')}",
        ),
        observed=(request, len(got), round(snr_db) if math.isfinite(snr_db) else None),
        timeline=Timeline("samples", owed.hop_samples, tuple(bands)),
        audio=Audio(
            owed.sample_rate, {"expected": _listenable(expected), "actual": _listenable(got)}, channels=owed.channels
        ),
        wrong_by=abs(excess) or 10 ** (-max(-200, snr_db) / 20),
        impact=_impact(
            kind, owed, excess=excess, late=late or 0, wrong=_wrong_in_place(got, owed, close), snr_db=snr_db
        ),
        spots=_spots(wanted, heard, owed, request, pcm=got.dtype == torch.int16),
        request=request,
        first=first,
        through_frames=-(-next((end for end in ends if end > first), first + 1) // owed.hop_samples),
    )


def _listenable(audio: torch.Tensor) -> torch.Tensor:
    return audio if audio.is_floating_point() else torch.from_numpy(as_floats(audio)).float()


def judge(transcript: Transcript, owed: Sequence[Owed]) -> list[Mismatch]:
    """Every incident, and each request whose audio is not what it is owed."""
    wrong = list(filter(None, (judge_request(transcript, request, own) for request, own in enumerate(owed))))
    # One request may be shown for all that are wrong in its way, so each carries the spots of them all.
    spots: dict[object, dict[int, Spot]] = {}
    for each in wrong:
        spots.setdefault(each.kinds, {}).update(each.spots or {})
    return [*transcript.mismatches(owed[0].sample_rate), *(replace(each, spots=spots[each.kinds]) for each in wrong)]
