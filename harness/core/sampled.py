"""What a stream is owed when its decoder samples, as flow matching does, and so cannot equal a one-shot decode."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import torch

from ...oracles.envelope import PCM_STEP, PEAK_FACTOR, Envelope
from ...oracles.likeness import unlike
from ...oracles.mismatch import Mismatch
from ...oracles.schedule import Domain, Request, Schedule, Settings, Words
from ...oracles.splices import unmade
from ...oracles.transcript import Transcript
from ..errors import SeamproofError
from .noise import same_noise
from .truth import TRIAL_FRAMES, Truth
from .vocoder import Vocoder

# No schedule uses voices this high.
_DECOY_VOICE = 2000
_LONGEST_FIRST_CHUNK = 64


class Remote:
    """A stream whose decoder runs in another process. It fixes the noise there, and hands each take to `keep`."""

    keep: Callable[[torch.Tensor], None] = staticmethod(lambda take: None)


def vocoder_of(truth: Truth) -> Vocoder:
    return Vocoder.of(lambda: truth.decode(truth.codes(Words(TRIAL_FRAMES))))


class Sampled:
    """`play` serves a schedule on a fresh instance, with the same noise every time, through `watching`.

    The settings that `paces` names say when the engine's parts run, and must change no sample.
    """

    def __init__(
        self, truth: Truth, domain: Domain, play: Callable[[Schedule], Transcript], paces: Collection[str] = ()
    ) -> None:
        self._truth, self._domain, self._play, self._paces = truth, domain, play, paces
        self._takes: list[list[torch.Tensor]] = []
        self._alone = lru_cache(maxsize=128)(self._play_alone)

    @cached_property
    def _vocoder(self) -> Vocoder:
        return vocoder_of(self._truth)

    def watching(self, stream: object, drive: Callable[..., Transcript]) -> Transcript:
        """Keeps what the vocoder makes in each step."""
        takes = self._takes = []
        if isinstance(stream, Remote):
            stream.keep = lambda take: takes[-1].append(take)
        with self._vocoder.recording(lambda take: takes[-1].append(take)), same_noise():
            return drive(before_step=lambda: takes.append([]))

    def _play_alone(self, schedule: Schedule) -> tuple[Transcript, Mismatch | None]:
        """Alone, every take is the request's own. In company it is owed this same audio."""
        transcript, (request,) = self._play(schedule), schedule.requests
        if not transcript.chunks[0]:
            return transcript, None
        if not any(self._takes):
            name = f"{self._vocoder.owner.__name__}.{self._vocoder.method}"
            raise SeamproofError(f"the stream's audio does not come from {name}, so its seams cannot be checked")
        one_shot = self._truth.envelope(request)
        pcm = transcript.audio(0).dtype == torch.int16
        tolerance = PEAK_FACTOR * one_shot.rounding.peak + 2 * PCM_STEP * pcm
        return transcript, unmade(transcript, self._takes, one_shot.exact, tolerance, self._truth.sample_rate)

    def _unpaced(self, schedule: Schedule) -> Settings:
        return tuple(each for each in schedule.settings if each[0] not in self._paces)

    def _by_itself(self, schedule: Schedule, index: int) -> tuple[Transcript, Mismatch | None]:
        return self._alone(replace(schedule.only(index), reuses_ids=False, settings=self._unpaced(schedule)))

    def _has_seams(self, transcript: Transcript, index: int) -> bool:
        """With very small chunks a stage may decode several before it lets audio go, so one chunk can have seams."""
        schedule, lengths = transcript.schedule, [len(chunk.audio) for chunk in transcript.chunks[index]]
        whole = len(self._truth.envelope(schedule.requests[index]).exact)
        return bool(lengths and (self._unpaced(schedule) or lengths != [whole]))

    def owed(self, transcript: Transcript, index: int, one_shot: Envelope) -> torch.Tensor:
        """The request's audio when it is served alone, at the one-shot decode's length. With no seam, that decode."""
        if not self._has_seams(transcript, index):
            return one_shot.exact
        alone = self._by_itself(transcript.schedule, index)[0].audio(0)[: len(one_shot.exact)]
        return torch.cat([alone.to(one_shot.exact.dtype), one_shot.exact[len(alone) :]])

    def _decoded(self, words: Words, reference: Words | None) -> torch.Tensor:
        return self._truth.window(words, reference, 0, words.frames, 0)

    def strays(self, transcript: Transcript) -> Iterator[Mismatch]:
        """A fault that a request also has alone is in its own reference, so it is held to two more things.

        Each chunk must be like the one-shot decode, and each sample must come from the vocoder.
        """
        schedule = transcript.schedule
        for index, request in enumerate(schedule.requests):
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
            if self._has_seams(transcript, index) and (found := self._by_itself(schedule, index)[1]):
                yield replace(found, detail=schedule.heading(index), observed=(index, found.observed))
                return

    def require_voices(self) -> None:
        one, other = (self._decoded(Words(TRIAL_FRAMES), Words(2, voice=voice)) for voice in (8, 9))
        if self._domain.references and torch.equal(one, other):
            raise SeamproofError("the one-shot decode does not depend on the voice, so a lost voice could pass")

    def schedules(self) -> list[Schedule]:
        """State begins with the first chunk, and few fixed requests reach one. Its size is found by trying."""
        trial = self._play(self._domain.fit(Schedule((Request((1,) * _LONGEST_FIRST_CHUNK, ending="abort"),))))
        first = max(2, trial.chunks[0][0].step) if trial.chunks[0] else _LONGEST_FIRST_CHUNK
        one = Request((first + 2, 4), reference=Words(3, voice=8))
        other = Request((first + 2, 4), voice=1, reference=Words(3, voice=9))
        found = [
            Schedule((one, other), 2),
            # An engine may batch only those that share a voice, and pads the shorter of two that end together.
            Schedule((one, replace(other, pieces=(first + 5, 4), reference=one.reference)), 2),
            Schedule((replace(one, ending="abort"), other)),
            Schedule((one, other), reuses_ids=True),
            # Only some rows of a talker's batch bring a voice when two join a third.
            Schedule((Request((2, 2)), *(replace(each, pieces=(2,), joins_at=1) for each in (one, other))), 3),
            *(Schedule((Request((first,), ending="with"),)), Schedule((Request((first,), ending="after"),))),
        ]
        return list(map(self._domain.fit, found))
