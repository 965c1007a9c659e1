"""The two checks that crops usually get, for `mutate` to measure the gate against. Each says whether a case fails."""

from dataclasses import replace

import torch

from ....oracles.crop_cases import Call, CropCase
from .driver import Answer, Driver


def _answers(driver: Driver, case: CropCase, first_voice: int = 0) -> list[Answer] | None:
    """What each request got. None if any test would notice: an exception, or outputs that do not match the requests."""
    answers: list[Answer] = []
    noticed = driver.run(case, answers.append, first_voice=first_voice, count_replays=False)
    return None if any(mismatch.kinds != ("overwritten",) for mismatch in noticed) else answers


def fails_on_length(driver: Driver, case: CropCase) -> bool:
    """Generous to the usual check: it is told the exactly right length."""
    answers = _answers(driver, case)
    return answers is None or any(a.audio.numel() != case.owed(a.call, a.row).samples for a in answers)


def _as_noise(traced: torch.Tensor) -> torch.Tensor:
    """Traced samples as loud noise that, unlike real audio, does not depend on the batch's shape at all."""
    return (traced.view(torch.int32) * 40_503 % 65_521) / 32_760 - 1


def fails_against_singleton(driver: Driver, case: CropCase) -> bool:
    """`assert_close` of each request's output against the same code run on that request alone."""
    answers = _answers(driver, case)
    for answer in answers or ():
        request = replace(answer.call.requests[answer.row], context_frames=answer.call.context_frames(answer.row))
        alone = _answers(driver, replace(case, calls=(Call((request,)),)), answer.voice)
        if alone is None:
            return True
        try:
            torch.testing.assert_close(_as_noise(answer.audio), _as_noise(alone[0].audio))
        except AssertionError:
            return True
    return answers is None
