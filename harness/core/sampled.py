"""What a stream is owed when its decoder samples, as flow matching does, and so cannot equal a one-shot decode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import torch

from ...oracles.envelope import Envelope
from ...oracles.likeness import unlike
from ...oracles.mismatch import Mismatch
from ...oracles.schedule import Domain, Request, Schedule, Words
from ...oracles.transcript import Transcript
from ..errors import SeamproofError
from .truth import TRIAL_FRAMES, Truth

# No schedule uses voices this high.
_DECOY_VOICE = 2000
_LONGEST_FIRST_CHUNK = 64


class Sampled:
    """`play` serves a schedule on a fresh instance, with the same noise every time."""

    def __init__(self, truth: Truth, domain: Domain, play: Callable[[Schedule], Transcript]) -> None:
        self._truth, self._domain = truth, domain
        self._alone = lru_cache(maxsize=128)(play)

    def owed(self, transcript: Transcript, index: int, one_shot: Envelope) -> torch.Tensor:
        """The request's audio when it is served alone, at the one-shot decode's length.

        Audio that came in one chunk has no seam, and is owed the one-shot decode itself. That is asked only at the
        shipped settings: with very small chunks, a stage may decode several before it lets any audio go.
        """
        schedule, lengths = transcript.schedule, [len(chunk.audio) for chunk in transcript.chunks[index]]
        if not lengths or (lengths == [len(one_shot.exact)] and not schedule.settings):
            return one_shot.exact
        alone = self._alone(replace(schedule.only(index), reuses_ids=False)).audio(0)[: len(one_shot.exact)]
        return torch.cat([alone.to(one_shot.exact.dtype), one_shot.exact[len(alone) :]])

    def _decoded(self, words: Words, reference: Words | None) -> torch.Tensor:
        return self._truth.window(words, reference, 0, words.frames, 0)

    def strays(self, transcript: Transcript) -> Iterator[Mismatch]:
        """A fault that a request also has alone is in its own reference, so each chunk is held to the one-shot too."""
        for index, request in enumerate(transcript.schedule.requests):
            if len(transcript.chunks[index]) > 1:
                words, voice = request.words, request.reference
                decoys = {"other frames": self._decoded(Words(words.frames, voice=_DECOY_VOICE), voice)}
                if voice:
                    decoys["its frames in another voice"] = self._decoded(words, replace(voice, voice=_DECOY_VOICE))
                if found := unlike(
                    transcript,
                    index,
                    self._decoded(words, voice),
                    decoys,
                    self._truth.hop_samples,
                    self._truth.sample_rate,
                ):
                    yield found
                    return

    def require_voices(self) -> None:
        one, other = (self._decoded(Words(TRIAL_FRAMES), Words(2, voice=voice)) for voice in (8, 9))
        if self._domain.references and torch.equal(one, other):
            raise SeamproofError("the one-shot decode does not depend on the voice, so a lost voice could pass")

    def schedules(self) -> list[Schedule]:
        """State begins with the first chunk, and few fixed requests reach one. Its size is found by trying."""
        trial = self._alone(self._domain.fit(Schedule((Request((1,) * _LONGEST_FIRST_CHUNK, ending="abort"),))))
        first = max(2, trial.chunks[0][0].step) if trial.chunks[0] else _LONGEST_FIRST_CHUNK
        one = Request((first + 2, 4), reference=Words(3, voice=8))
        other = Request((first + 2, 4), voice=1, reference=Words(3, voice=9))
        found = [
            Schedule((one, other), 2),
            # An engine may batch only those that share a voice, and pads the shorter of two that end together.
            Schedule((one, replace(other, pieces=(first + 5, 4), reference=one.reference)), 2),
            Schedule((replace(one, ending="abort"), other)),
            Schedule((one, other), reuses_ids=True),
            *(Schedule((Request((first,), ending="with"),)), Schedule((Request((first,), ending="after"),))),
        ]
        return list(map(self._domain.fit, found))
