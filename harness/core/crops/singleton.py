"""The `bitwise` method for a decoder that is not causal, and whose batches have no one array of codes to tap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch

from ....oracles.bits import bit_difference, impact_in_place, with_snr
from ....oracles.crop import timeline
from ....oracles.crop_cases import CropCase
from ....oracles.envelope import Envelope
from ....oracles.impact import in_samples
from ....oracles.mismatch import Audio, Kind, Mismatch
from ...arithmetic.mode import is_shape_free
from ...weights.decoder import Decoder
from .driver import Answer, CropSubject, Driver, drop_first_sample


class SingletonCrop:
    """A request is owed what it would get alone, eager and unpadded.

    Where that is how it was decoded, or in shape-free arithmetic, every bit must match. Anywhere else it must lie
    within the decoder's rounding.
    """

    def __init__(self, subject: CropSubject, decoder: Decoder) -> None:
        assert decoder.in_float64
        self._decoder, self._in_float64 = decoder, decoder.in_float64
        self.driver = Driver(
            subject, decoder=lambda _: decoder.decode, codes=decoder.codes, device=decoder.device, module=decoder.module
        )
        self._alone = lru_cache(maxsize=64)(self._decode_alone)

    def _decode_alone(self, voice: int, frames: int) -> tuple[torch.Tensor, Envelope | None]:
        codes = self.driver.window(voice, frames)[None]
        audio = self._decoder.decode(codes)[0].cpu()
        return audio, None if is_shape_free() else Envelope.measure(audio, self._in_float64(codes))

    def _judge_answer(self, answer: Answer) -> Mismatch | None:
        case, call, got = answer.case, answer.call, answer.audio.cpu()
        frames, owed = call.requests[answer.row].frames, case.owed(call, answer.row)
        alone, envelope = self._alone(answer.voice, frames)
        expected, plan = alone[:, owed.start : owed.stop], self.driver.plan(case)
        buckets = plan.bucket_frames if plan and plan.holds(call) else ()
        by_bits = envelope is None or (len(call.requests) == 1 and not buckets)
        self.driver.counters["bitwise_comparisons" if by_bits else "envelope_comparisons"] += 1
        exact = by_bits or got.shape != expected.shape or got.dtype != expected.dtype
        allowed = None if exact or envelope is None else envelope[owed.start : owed.stop]
        if not (difference := allowed.breach(got) if allowed else bit_difference(got, expected)):
            return None
        rate = self._decoder.sample_rate
        if allowed:
            impact = with_snr(in_samples(rate, wrong=allowed.wrong_samples(got)), got, expected, rate)
        else:
            impact = impact_in_place(got, expected, rate)
        width = min((bucket for bucket in buckets if bucket >= frames), default=call.width_frames)
        padded = width > frames and got.shape == expected.shape
        kind: Kind = "padding" if padded else "wrong-value"
        setting = f"padded to {width} frames, it is not its own decode" if padded else "not the request's own decode"
        mismatch = answer.mismatch(kind, f"{setting}: {difference}", impact)
        return replace(
            mismatch,
            observed=(answer.call_index, answer.row, got.numel()),
            timeline=timeline(case, call, answer.row, []),
            audio=Audio(rate, {"expected": expected, "actual": got}, before=alone[:, : owed.start]),
        )

    def judge(self, case: CropCase) -> Sequence[Mismatch]:
        return self.driver.run(case, self._judge_answer)

    def control(self, case: CropCase) -> Sequence[Mismatch]:
        return self.driver.run(case, self._judge_answer, plant=drop_first_sample)
