"""What a stream is owed: the one-shot decode of its own frames, and how far rounding moves that."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import nn

from ...fixtures.codes import UTTERANCE_FRAMES
from ...oracles.envelope import Envelope, Rounding, as_floats
from ...oracles.schedule import Request, Words
from ..arithmetic.mode import natively
from ..devices import out_of_memory
from ..errors import SeamproofError, describe
from ..weights.decoder import Decoder
from .float64 import float64
from .frames import Codec, Latents, holds_speech
from .precision import Rounded
from .reading import Unreadable, read_audio
from .stream import Read, RequestCodes
from .sweep import Job

__all__ = ["TRIAL_FRAMES", "Codec", "Truth", "Whole", "holds_speech"]

Whole = Callable[[torch.Tensor, torch.Tensor | None], Any]
"""`[codebooks, frames]` and a reference → all of the audio that is owed."""

TRIAL_FRAMES = 16
# Multiply-adds a frame. Past this a frame takes milliseconds, and the sweep has to be sparing with them.
_COSTLY_WORK = 4_000_000


@contextmanager
def _watching_layers(watch: Callable[[nn.Module, Any, Any], None]) -> Iterator[None]:
    with nn.modules.module.register_module_forward_hook(watch):
        yield


class Truth:
    """Decodes each request's frames in one shot, once. Real codes never equal `end_code`.

    No frame is all `blank_code`. `weights` are those that must themselves be float64 while rounding is measured.
    Float64 may not reach all of a `foreign` decoder. `narrow` holds the 16-bit types that the engine computes in.
    """

    def __init__(
        self,
        whole: Whole,
        codec: Codec | Latents,
        end_code: int | None,
        job: Job,
        weights: Sequence[torch.Tensor] = (),
        *,
        blank_code: int | None = None,
        read: Read = read_audio,
        foreign: bool = False,
        narrow: Collection[torch.dtype] = (),
    ) -> None:
        self._blank_code, self._read, self._foreign, self.narrow = blank_code, read, foreign, narrow
        self.dtype = next((weight.dtype for weight in weights if weight.is_floating_point()), job.dtype)
        self.rounding_is_assumed = False
        self._whole, self._codec, self._end_code, self._job, self._weights = whole, codec, end_code, job, weights
        self.counters: Counter[str] = Counter()
        self._decoded = lru_cache(maxsize=256)(self._decode_words)
        self.window = lru_cache(maxsize=256)(self._decode_window)
        self._rounding = lru_cache(maxsize=256)(self._measure_rounding)

    def forget(self) -> None:
        for decodes in (self._decoded, self.window, self._rounding):
            decodes.cache_clear()

    def codes(self, words: Words) -> torch.Tensor:
        codes = self._codec._frames(words)
        if codes.is_floating_point():
            return codes.to(self.dtype)
        if self._end_code is not None:
            codes[codes == self._end_code] = self._end_code - 1 if self._end_code else 1
        if self._blank_code is not None:
            codes[-1, (codes == self._blank_code).all(0)] = self._blank_code - 1 if self._blank_code else 1
        return codes

    def _reference(self, words: Words | None) -> torch.Tensor | None:
        return None if words is None else self.codes(words)

    def other_codes(self, codes: torch.Tensor) -> torch.Tensor:
        """Real codes of the same shape, which differ from `codes` wherever a draw can."""
        one, other = (self.codes(Words(codes.shape[1], voice=voice)) for voice in (1000, 1001))
        return torch.where(one == codes, other, one)

    def said(self, request: Request) -> RequestCodes:
        codes = self.codes(request.words)
        marker = torch.full((len(codes), 1), self._end_code or 0) if request.end_marker else None
        return RequestCodes(codes, self._reference(request.reference), marker)

    def decode(
        self, codes: torch.Tensor, reference: torch.Tensor | None = None, *, finite: bool = True
    ) -> torch.Tensor:
        # A long decode is progress for as long as it reaches layers that it has not run, which a hang cannot do.
        seen: set[int] = set()

        def progress(layer: nn.Module, *_: object) -> None:
            if id(layer) not in seen:
                seen.add(id(layer))
                self._job.alive("")

        device = self._job.device
        self.counters["reference_frames"] += codes.shape[1]
        try:
            with torch.inference_mode(), _watching_layers(progress):
                given = None if reference is None else reference.to(device, copy=True)
                audio = self._read(self._whole(codes.to(device, copy=True), given))
        except Exception as error:
            if isinstance(error, SeamproofError) and not isinstance(error, Unreadable):
                raise
            unit = "features" if codes.is_floating_point() else "codebooks"
            message = (
                f"the one-shot decode of {codes.shape[1]:,} frames of {len(codes):,} {unit} failed: {describe(error)}; "
                "mend the decoder or `whole`"
            )
            raise out_of_memory(error) or SeamproofError(message) from None
        if finite and not audio.isfinite().all():
            raise SeamproofError("the one-shot decode is not finite; check the weights and --dtype")
        return audio

    def _decode_words(self, words: Words, reference: Words | None) -> torch.Tensor:
        return self.decode(self.codes(words), self._reference(reference))

    def _decode_window(self, words: Words, reference: Words | None, first: int, stop: int, kept: int) -> torch.Tensor:
        """Behind the last `kept` frames of the reference, or all of it if that is 0."""
        if (first, stop) == (0, words.frames) and not (reference and 0 < kept < reference.frames):
            return self._decoded(words, reference)
        return self.decode(self.codes(words)[:, first:stop], self.codes(reference)[:, -kept:] if reference else None)

    def _in_float64(self, codes: torch.Tensor, reference: torch.Tensor | None = None) -> torch.Tensor:
        try:
            with float64(self.dtype, self._weights):
                return self.decode(codes.double() if codes.is_floating_point() else codes, reference)
        except SeamproofError as error:
            raise SeamproofError(f"rounding cannot be measured, because in float64 {error}") from None

    def _widest(self, codes: torch.Tensor, reference: torch.Tensor | None = None) -> torch.Tensor | None:
        """The decode in float64, unless foreign code refuses that."""
        try:
            return self._in_float64(codes, reference)
        except SeamproofError:
            if self._foreign:
                return None
            raise

    def _measure_rounding(self, words: Words, reference: Words | None) -> Rounding:
        working, said = self._decoded(words, reference), (self.codes(words), self._reference(reference))
        exact = self._widest(*said)
        if exact is not None and len(exact) != len(working):
            raise SeamproofError(
                "rounding cannot be measured, because the one-shot decode has another length in float64"
            )
        # Code outside torch computes as it always does, and gives the same samples again.
        unreached = exact is None or (self._foreign and torch.equal(exact.double(), working.double()))
        exact = working if exact is None else exact
        rounding = Rounding.measure(working, exact)
        if unreached:
            self.rounding_is_assumed, rounding = True, rounding | Rounding.assume(working)
        for dtype in self.narrow:
            with natively(), Rounded(dtype):
                rounded = self.decode(*said)
            rounding |= Rounding.measure(torch.from_numpy(as_floats(rounded)).to(dtype), exact, pcm=False)
        return rounding

    def envelope(self, request: Request, measured_frames: int = 0) -> Envelope:
        """Rounding is measured on a short utterance, and on the first `measured_frames` of this one if asked.

        A decode in float64 costs several ordinary ones, so it is asked for only where the short one's is exceeded.
        """
        rounding = self._rounding(Words(TRIAL_FRAMES), None)
        if measured_frames:
            own = replace(request.words, frames=measured_frames)
            rounding |= self._rounding(own, request.reference)
        return Envelope(self._decoded(request.words, request.reference), rounding)

    @cached_property
    def hop_samples(self) -> int:
        """Of the audio that is owed, which may be resampled."""
        longer, shorter = (len(self._decoded(Words(frames), None)) for frames in (2 * TRIAL_FRAMES, TRIAL_FRAMES))
        return max(1, round((longer - shorter) / TRIAL_FRAMES))

    @property
    def sample_rate(self) -> int:
        """Of all the channels together, since their samples are judged interleaved."""
        return round(self._codec.sample_rate * self.hop_samples / self._codec.hop_samples)

    @property
    def channels(self) -> int:
        return self._codec.channels

    def is_costly(self, layers: Iterable[nn.Module]) -> bool:
        """Counted and not timed, so that every machine plays the same schedules."""
        work = 0

        def add(layer: nn.Module, inputs: Any, output: Any) -> None:
            nonlocal work
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                work += output.numel() * layer.weight[0].numel()
            elif isinstance(layer, nn.ConvTranspose1d) and inputs:
                work += inputs[0].numel() * layer.weight[0].numel()

        with _watching_layers(add):
            self.decode(self.codes(Words(TRIAL_FRAMES)))
        layers = (layer for layer in layers if not isinstance(layer, nn.Embedding))
        weights = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
        return max(work // TRIAL_FRAMES, weights) > _COSTLY_WORK

    def as_decoder(self) -> Decoder:
        def floats(audio: torch.Tensor) -> torch.Tensor:
            return (audio if audio.is_floating_point() else torch.from_numpy(as_floats(audio)).float())[None, None]

        def in_float64(codes: torch.Tensor) -> torch.Tensor:
            exact = self._widest(codes[0])
            return floats(self.decode(codes[0]) if exact is None else exact)

        return Decoder(
            decode=lambda codes: floats(self.decode(codes[0])),
            codes=lambda voice: self.codes(Words(UTTERANCE_FRAMES, voice=voice)),
            sample_rate=self.sample_rate,
            device=self._job.device,
            in_float64=in_float64,
        )
