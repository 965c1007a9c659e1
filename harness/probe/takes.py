"""The record of each request. Its audio is `takes/NAME.wav`, and `takes/takes.json` lists them all."""

from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from ...oracles.mismatch import Kind
from ...oracles.takes import Block, full_scale
from ...reports.files import read_json, sha256_of, to_json, write_atomically
from ...reports.model import FORMAT
from ..audio.findings import write_wav
from ..audio.wav import Encoding

INDEX = "takes.json"


class Chunk(msgspec.Struct):
    """Samples `start` up to `stop`, and when they came, in seconds after the request was sent."""

    start: int
    stop: int
    arrived: float


class Take(msgspec.Struct, kw_only=True):
    """`problem` says why the request did not complete, and `kind` is set if that is a finding.

    `sent` is in seconds after its level of concurrency began. `end_marked` is false where only the connection's
    closing ended the audio, so that a cut would look the same.
    """

    name: str
    concurrency: int
    prompt: str
    request: str
    sent: float = 0.0
    problem: str | None = None
    kind: Kind | None = None
    end_marked: bool = True
    sample_rate: int | None = None
    samples: int = 0
    text: str = ""
    seam_jump: float | None = None
    inner_jump: float | None = None
    tail_rms: float | None = None
    transcript: str | None = None
    transcript_matches: bool | None = None
    word_error_rate: float | None = None
    chunks: list[Chunk] = []

    @property
    def file(self) -> str:
        return f"{self.name}.wav"

    @property
    def sounding(self) -> list[Chunk]:
        """The chunks that hold samples."""
        return [chunk for chunk in self.chunks if chunk.stop > chunk.start]

    @property
    def heading(self) -> str:
        prompt = self.prompt if len(self.prompt) <= 70 else f"{self.prompt[:69]}…"
        return f'take {self.name}: "{prompt}"'


class _Index(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    takes: list[Take]


def _measure(take: Take, pcm: Block, sample_rate: int, *, seams: bool) -> None:
    """A jump is the step from one sample to the next. Speech has large ones, so a seam's has the others beside it."""
    take.tail_rms = float(np.sqrt(np.mean(full_scale(pcm[-max(1, sample_rate // 50) :]) ** 2)))
    bounds = [chunk.stop - 1 for chunk, _ in pairwise(take.sounding)]
    if seams and bounds:
        jumps = np.abs(np.diff(pcm.astype(np.int32), axis=0)).max(axis=1)
        take.seam_jump = int(jumps[bounds].max()) / 32768
        jumps[bounds] = 0
        take.inner_jump = int(jumps.max()) / 32768


def keep_audio(take: Take, data: bytearray, encoding: Encoding | None, folder: Path, *, seams: bool) -> None:
    """Save and measure whatever came, whether or not the request completed."""
    if encoding and (samples := len(data) // encoding.frame_bytes):
        pcm = np.frombuffer(data, "<i2", samples * encoding.channels).reshape(samples, -1)
        write_wav(folder / take.file, pcm, encoding.sample_rate)
        take.sample_rate, take.samples = encoding.sample_rate, samples
        _measure(take, pcm, encoding.sample_rate, seams=seams)


def write_index(takes: list[Take], folder: Path) -> dict[str, str]:
    """Returns the files of the folder as a run lists them."""
    write_atomically(folder / INDEX, to_json(_Index(takes=takes)))
    return {f"takes/{file.name}": sha256_of(file) for file in sorted(folder.iterdir())}


def read_index(folder: Path) -> list[Take]:
    return read_json(folder / INDEX, _Index, "a list of takes").takes
