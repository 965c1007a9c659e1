"""Sending requests and recording what comes back. Every wait and every size has a limit."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import httpx
import msgspec

from ..errors import INTERRUPTED, SeamproofError
from ..registry import DEFAULT_ENGINE, DIALECTS
from .problems import Problem, refusal, reported
from .requests import RequestOptions
from .server import Server
from .streams import STREAMS, Stream
from .takes import Chunk, Take, keep_audio

_MAX_DOCUMENT_BYTES = 1 << 20
_MAX_TAKE_BYTES, _MAX_CHUNKS, _MAX_TEXT_CHARACTERS = 256 << 20, 200_000, 1 << 20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How long a request may go without new audio, and the most that it may take or play for."""

    stall_seconds: float
    take_seconds: float


async def _document(response: httpx.Response) -> bytes:
    body = b""
    async for read in response.aiter_bytes():
        if len(body := body + read) > _MAX_DOCUMENT_BYTES:
            break
    return body


@asynccontextmanager
async def _answer(client: httpx.AsyncClient, server: Server, request: httpx.Request) -> AsyncIterator[httpx.Response]:
    """A response with status 200. Only a connection that breaks after that is a finding."""
    status = None
    try:
        response = await client.send(request, stream=True)
        try:
            if (status := response.status_code) != 200:
                raise refusal(status, await _document(response), server.key_variable)
            yield response
        finally:
            await response.aclose()
    except httpx.HTTPError as error:
        if status == 200:
            raise Problem("the connection was cut in mid-stream", "finish") from None
        if status:
            raise refusal(status, b"", server.key_variable) from None
        cause = str(error) or type(error).__name__
        raise Problem(f"no answer from the server ({cause}); check the URL, and that the server is up") from None


class _Model(msgspec.Struct):
    id: str
    owned_by: object = None


class _Models(msgspec.Struct):
    data: list[_Model]


def _listed_models(server: Server, limits: Limits) -> list[_Model]:
    async def listing() -> bytes:
        async with asyncio.timeout(limits.stall_seconds), server.client() as client:
            request = client.build_request("GET", f"{server.api}/models")
            async with _answer(client, server, request) as response:
                return await _document(response)

    try:
        return msgspec.json.decode(asyncio.run(listing()), type=_Models).data
    except Problem as problem:
        raise SeamproofError(server.storable(f"cannot list the server's models: {problem}")) from None
    except TimeoutError:
        raise SeamproofError(f"the server did not answer in {limits.stall_seconds:g} s; check that it is up") from None
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        raise SeamproofError("the server's list of models cannot be read; check the URL, or pass --model") from None


def served(server: Server, limits: Limits, model: str | None, engine: str | None) -> tuple[str, str]:
    """The model and the engine, as given or else as the server lists them. With a model given, it need list none."""
    listed: list[_Model] = []
    if not (model and engine):
        with suppress(SeamproofError) if model else nullcontext():
            listed = _listed_models(server, limits)
    names = [model] if model else [each.id for each in listed]
    if len(names) != 1:
        raise SeamproofError(server.storable(f"choose a model with --model; the server has {names or 'none'}"))
    owners = (name for name in DIALECTS if any(each.owned_by == name for each in listed))
    return names[0], engine or next(owners, DEFAULT_ENGINE)


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Records takes from one server into `folder`. `heard` is told of each one as it ends."""

    server: Server
    asking: RequestOptions
    limits: Limits
    folder: Path
    heard: Callable[[Take], None]

    def record(self, prompts: Sequence[str], names: Sequence[str], concurrency: int, takes: list[Take]) -> None:
        """Keep `concurrency` requests in flight. Each joins `takes` as it is sent, so Ctrl-C loses none.

        What stops one request from being checked would stop the next, so no more are sent after it.
        """
        began, waiting, stopped = monotonic(), iter(zip(prompts, names, strict=True)), asyncio.Event()

        async def work(client: httpx.AsyncClient) -> None:
            while not stopped.is_set() and (turn := next(waiting, None)):
                prompt, name = turn
                take = Take(name=name, concurrency=concurrency, prompt=prompt, request=self.asking.digest(prompt))
                take.sent, take.problem = round(monotonic() - began, 4), INTERRUPTED
                takes.append(take)
                await self._take(client, take)
                self.heard(take)
                if take.problem and not take.kind:
                    stopped.set()

        async def everyone() -> None:
            async with self.server.client() as client:
                await asyncio.gather(*(work(client) for _ in range(concurrency)))

        asyncio.run(everyone())

    async def _take(self, client: httpx.AsyncClient, take: Take) -> None:
        stream, pcm = STREAMS[self.asking.mode](self.asking.bare), bytearray()
        whole = asyncio.timeout(self.limits.take_seconds)
        try:
            async with whole, asyncio.timeout(self.limits.stall_seconds) as stall:
                await self._listen(client, take, stream, pcm, stall)
            take.problem = None
        except Problem as problem:
            take.problem, take.kind = self.server.storable(str(problem)), problem.kind
        except TimeoutError:
            stalled = f"no audio came for {self.limits.stall_seconds:g} s; if the server is only slow, raise --timeout"
            take.problem = self._endless() if whole.expired() else stalled
        finally:
            take.text = self.server.without_secrets(stream.text.getvalue())
            keep_audio(take, pcm, stream.encoding, self.folder, seams=self.asking.mode != "raw")

    def _endless(self) -> str:
        return f"the stream had not ended after {self.limits.take_seconds:g} s; if it is only long, raise --limit"

    async def _listen(
        self, client: httpx.AsyncClient, take: Take, stream: Stream, pcm: bytearray, stall: asyncio.Timeout
    ) -> None:
        sent, mode = monotonic(), self.asking.mode
        request = client.build_request("POST", self.server.endpoint(mode), json=self.asking.body(take.prompt))
        async with _answer(client, self.server, request) as response:
            await _require_stream(response, stream)
            if self.asking.encoding_in_headers:
                stream.read_as_stated(response.headers)
            take.end_marked = mode != "raw" or any(
                h in response.headers for h in ("content-length", "transfer-encoding")
            )
            async for read in response.aiter_bytes():
                for chunk in stream.feed(read):
                    pcm += chunk
                    start = take.chunks[-1].stop if take.chunks else 0
                    stop = len(pcm) // stream.encoding.frame_bytes if stream.encoding else 0
                    take.chunks.append(Chunk(start, stop, round(monotonic() - sent, 4)))
                    if stream.encoding and stop > self.limits.take_seconds * stream.encoding.sample_rate:
                        raise Problem(self._endless())
                    if chunk and not stall.expired():
                        stall.reschedule(asyncio.get_running_loop().time() + self.limits.stall_seconds)
                if stream.ended:
                    break
                if (
                    len(pcm) > _MAX_TAKE_BYTES
                    or len(take.chunks) > _MAX_CHUNKS
                    or stream.text.tell() > _MAX_TEXT_CHARACTERS
                ):
                    raise Problem("the stream had not ended when it outgrew what a take can hold; use shorter prompts")
        stream.close(len(pcm))
        if pcm.count(0) == len(pcm):
            raise Problem("every sample is zero", "lost")


async def _require_stream(response: httpx.Response, stream: Stream) -> None:
    content_type = response.headers.get("content-type", "").lower()
    if content_type.startswith(stream.content_types):
        return
    if "json" in content_type:
        with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            if error := msgspec.json.decode(await _document(response), type=dict).get("error"):
                raise reported(error)
    wanted = " or ".join(stream.content_types)
    raise Problem(f"the answer is {content_type or 'of no stated type'}, not {wanted}; check the URL and --mode")
