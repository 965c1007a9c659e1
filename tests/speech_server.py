"""An HTTP server on loopback that streams speech in the three modes. What it says is up to the test."""

import base64
import io
import json
import struct
import threading
import zlib
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import soundfile

RATE = 24_000
QWEN, HIGGS = "Qwen/Qwen3-Omni-30B-A3B-Instruct", "bosonai/higgs-audio-v3-tts-4b"


class Cut(Exception):
    """Raised by a reply's body, it drops the connection."""


@dataclass
class Reply:
    """Each item of `body` is one write. Unless `chunked`, only closing the connection ends it."""

    body: Iterable[bytes]
    content_type: str = "text/event-stream"
    status: int = 200
    chunked: bool = True
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Asked:
    path: str
    headers: dict[str, str]
    body: dict
    number: int

    @property
    def mode(self):
        if self.path.endswith("/chat/completions"):
            return "chat"
        return "raw" if self.body.get("stream_format") == "audio" else "speech"

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"] if self.mode == "chat" else self.body["input"]

    @property
    def container(self):
        return self.body["audio"]["format"] if self.mode == "chat" else self.body["response_format"]

    @property
    def random(self):
        """As in the engine, a chat request's own seed does not reach the talker."""
        stages = self.body.get("sampling_params_list", [{}, {}])
        seed = (stages[1] if self.mode == "chat" else self.body).get("seed")
        return np.random.default_rng(None if seed is None else [seed, zlib.crc32(self.prompt.encode())])


def document(content, status=200):
    return Reply([json.dumps(content).encode()], "application/json", status)


def event(content, name=None):
    data = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return (f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode()


def wav_header(size=0xFFFFFFFF, rate=RATE):
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF" + struct.pack("<I", size) + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size)


def chat_audio(pcm, container="wav", rate=RATE, **stated):
    file = io.BytesIO()
    soundfile.write(file, pcm, rate, "PCM_16", format="WAV" if container == "wav" else "RAW")
    metadata = {"format": container, "sample_rate_hz": rate, "frame_count": len(pcm), "channels": 1, **stated}
    choice = {"index": 0, "delta": {"content": base64.b64encode(file.getvalue()).decode()}, "audio_metadata": metadata}
    return event({"modality": "audio", "choices": [choice]})


def speech_delta(data):
    return event({"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()}, "speech.audio.delta")


def _pieces(asked, chunks, rate):
    if asked.mode == "chat":
        said = asked.prompt.rpartition(": ")[2]
        yield event({"modality": "text", "choices": [{"index": 0, "delta": {"content": said}}]})
        yield from (chat_audio(chunk, asked.container, rate) for chunk in chunks)
        yield event("[DONE]")
        return
    wrap = speech_delta if asked.mode == "speech" else bytes
    if asked.container == "wav":
        yield wrap(wav_header(rate=rate))
    yield from (wrap(chunk.astype("<i2").tobytes()) for chunk in chunks)
    if asked.mode == "speech":
        yield event({"type": "speech.audio.done"}, "speech.audio.done")


def speak(asked, chunks, rate=RATE):
    """A faultless reply that carries these arrays of int16, in the mode and container that were asked for."""
    return Reply(
        _pieces(asked, chunks, rate), f"audio/{asked.container}" if asked.mode == "raw" else "text/event-stream"
    )


def speak_as_sglang(asked, chunks, rate=RATE):
    """The same from sglang-omni, whose speech is bare samples, in events only if they are asked for."""
    samples = [chunk.astype("<i2").tobytes() for chunk in chunks]
    if asked.mode == "chat":
        files = (wav_header(len(each), rate) + each if asked.container == "wav" else each for each in samples)
        deltas = [{"role": "assistant", "content": "said"}]
        deltas += [{"audio": {"id": "audio-1", "data": base64.b64encode(file).decode()}} for file in files]
        choices = [
            *({"delta": delta, "finish_reason": None} for delta in deltas),
            {"delta": {}, "finish_reason": "stop"},
        ]
        return Reply([*(event({"choices": [choice]}) for choice in choices), event("[DONE]")])
    if asked.container != "pcm":
        return document({"error": {"message": "only pcm can be streamed"}}, 400)
    headers = {"X-Sample-Rate": str(rate), "X-Channels": "1", "X-Bit-Depth": "16"}
    if asked.body.get("stream_format") != "sse":
        return Reply(samples, "audio/pcm", headers=headers)
    done = event({"type": "speech.audio.done", "usage": None, "finish_reason": "stop"})
    return Reply([*map(speech_delta, samples), done], headers=headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        listing = {
            "object": "list",
            "data": [{"id": name, "owned_by": self.server.owner} for name in self.server.models],
        }
        self._send(document(listing) if self.path == "/v1/models" else document({"detail": "Not Found"}, 404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            asked = Asked(self.path, dict(self.headers), body, len(self.server.asked))
            self.server.asked.append(asked)
        known = self.path in ("/v1/chat/completions", "/v1/audio/speech")
        self._send(self.server.respond(asked) if known else document({"detail": "Not Found"}, 404))

    def _send(self, reply):
        self.close_connection = True
        with suppress(Cut, ConnectionError):
            self.send_response(reply.status)
            framing = {"Transfer-Encoding": "chunked"} if reply.chunked else {}
            for name, value in {"Content-Type": reply.content_type, **framing, **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in filter(None, reply.body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if reply.chunked else piece)
            if reply.chunked:
                self.wfile.write(b"0\r\n\r\n")


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(respond, *models, owner="vllm"):
    """`respond` maps an `Asked` to a `Reply`. The server has its `url`, and lists what it was `asked`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.models, server.asked, server.lock = respond, models, [], threading.Lock()
        server.owner = owner
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
