"""The body of a request."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...reports.files import read_text
from ..audio.wav import Encoding
from ..checks import Dialect
from ..errors import SeamproofError
from ..registry import DEFAULT_ENGINE, DIALECTS
from .families import Family, Mode

# These choose the endpoint's model and how audio travels, not what is said.
_TRANSPORT = ("model", "stream", "stream_format", "response_format", "audio")
_OWN = (*_TRANSPORT, "messages", "input", "modalities", "seed", "n")


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """All of a request but its prompt. `bare` asks for headerless PCM, to be read in that encoding."""

    mode: Mode
    model: str
    seed: int
    engine: str = DEFAULT_ENGINE
    family: Family | None = None
    voice: str | None = None
    bare: Encoding | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.engine]

    @property
    def encoding_in_headers(self) -> bool:
        return self.dialect.bare_speech and self.mode != "chat"

    def body(self, prompt: str) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "stream": True, "seed": self.seed}
        container = "pcm" if self.bare or self.encoding_in_headers else "wav"
        if self.mode == "chat":
            body |= {"messages": [{"role": "user", "content": prompt}], "modalities": ["text", "audio"]}
            body |= {"audio": {"format": container}} | ({"speaker": self.voice} if self.voice else {})
            if self.dialect.seeds_stages and self.family and self.family.stages:
                body["sampling_params_list"] = [{**stage, "seed": self.seed} for stage in self.family.stages]
        else:
            body |= {"input": prompt, "response_format": container} | ({"voice": self.voice} if self.voice else {})
            if self.mode == "raw":
                body["stream_format"] = "audio"
            elif self.dialect.bare_speech:
                body["stream_format"] = "sse"
        return body | self.extra

    def digest(self, prompt: str) -> str:
        """Equal for requests that should give the same samples."""
        meaning = {name: value for name, value in self.body(prompt).items() if name not in _TRANSPORT}
        return hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()[:16]


def read_extra(path: Path) -> dict[str, Any]:
    try:
        extra = msgspec.json.decode(read_text(path), type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise SeamproofError(f"{path} is not one JSON object of request fields ({error}); correct it") from None
    if taken := [name for name in _OWN if name in extra]:
        raise SeamproofError(f"{path} sets {taken[0]!r}, which seamproof sets itself; take it out")
    return extra
