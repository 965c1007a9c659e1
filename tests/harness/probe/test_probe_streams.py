"""Reading streams that are split, padded or broken."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from speech_server import RATE, Asked, chat_audio, event, speak, speech_delta, wav_header

from seamproof.harness.audio.wav import Encoding
from seamproof.harness.probe import events
from seamproof.harness.probe.problems import Problem
from seamproof.harness.probe.streams import STREAMS

CHUNKS = [np.arange(start, start + size, dtype="<i2") for start, size in [(1, 5), (0, 0), (2570, 9), (-40, 1)]]
DONE = event({"type": "speech.audio.done"})


def body_of(mode, container="wav"):
    request = {"messages": [{"content": "こんにちは"}], "audio": {"format": container}, "response_format": container}
    path = "/v1/chat/completions" if mode == "chat" else "/v1/audio/speech"
    asked = Asked(path, {}, {**request, "stream_format": "audio" if mode == "raw" else None}, 0)
    return b"".join(speak(asked, CHUNKS).body)


def read(mode, reads, bare=None):
    stream = STREAMS[mode](bare)
    chunks = [chunk for each in reads for chunk in stream.feed(each) if chunk]
    stream.close(sum(map(len, chunks)))
    return stream, chunks


@pytest.mark.parametrize("container", ["wav", "pcm"])
@pytest.mark.parametrize("mode", STREAMS)
@given(size=st.integers(1, 200), line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_reads_may_end_anywhere(mode, container, size, line_end):
    body = body_of(mode, container)
    if mode != "raw":
        body = b"\xef\xbb\xbf" + body.replace(b"\n\n", b"\n: keep-alive\n\n\n").replace(b"\n", line_end)
    reads = [body[at : at + size] for at in range(0, len(body), size)]
    stream, chunks = read(mode, reads, Encoding(RATE) if container == "pcm" else None)
    wanted = [chunk.tobytes() for chunk in CHUNKS if len(chunk)]
    assert b"".join(chunks) == b"".join(wanted)
    assert mode == "raw" or chunks == wanted
    assert (stream.encoding, stream.text.getvalue()) == (Encoding(RATE), "こんにちは" if mode == "chat" else "")


def test_an_event_may_span_lines_and_a_crlf_may_span_reads():
    parser = events.Events()
    assert [data for each in (b"data:a\r", b"\ndata: b\r", b"\n\r\n") for data in parser.feed(each)] == [b"a\nb"]


@pytest.mark.parametrize("endless", [b"x" * 100, b"data: x\n" * 20])
def test_an_event_that_never_ends_is_refused(monkeypatch, endless):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(Problem, match="over the limit"):
        read("speech", [endless] * 100)


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF, 2_000_000_000, 10])
def test_a_streamed_header_may_hold_any_placeholder_or_the_true_size(size):
    assert read("raw", [wav_header(size), CHUNKS[0].tobytes()])[1] == [CHUNKS[0].tobytes()]


BROKEN = {
    "no closing event": ("chat", [chat_audio(CHUNKS[0])], "finish", "without its closing event"),
    "closing event cut": ("speech", [body_of("speech")[:-1]], "finish", "without its closing event"),
    "text alone": ("chat", [event({"choices": [{"delta": {"content": "hi"}}]}), event("[DONE]")], "lost", "any audio"),
    "header alone": ("speech", [speech_delta(wav_header()), DONE], "lost", "any audio"),
    "half a sample": ("raw", [wav_header(), b"abc"], "finish", "middle of a sample"),
    "less than stated": ("raw", [wav_header(8), b"abcd"], "wrong-value", "promises 8 bytes"),
    "aborted": ("chat", [event({"choices": [{"finish_reason": "abort"}]})], "raised", "abort"),
    "speech aborted": ("speech", [event({"type": "speech.audio.done", "finish_reason": "abort"})], "raised", "abort"),
    "not json": ("chat", [event("{oops")], "wrong-value", "cannot be read"),
    "not base64": ("speech", [event({"type": "speech.audio.delta", "audio": "!!!!"})], "wrong-value", "base64"),
    "false metadata": ("chat", [chat_audio(CHUNKS[0], frame_count=6)], "wrong-value", "audio_metadata"),
    "rate changes": ("chat", [chat_audio(CHUNKS[0]), chat_audio(CHUNKS[0], rate=8000)], "wrong-value", "change"),
    "not wav": ("raw", [b"ID3\x04" + bytes(60)], None, "--format pcm"),
    "chat not wav": ("chat", [chat_audio(CHUNKS[2], "pcm")], None, "--format pcm"),
}


@pytest.mark.parametrize(("mode", "reads", "kind", "words"), BROKEN.values(), ids=BROKEN)
def test_a_broken_stream_is_never_complete(mode, reads, kind, words):
    with pytest.raises(Problem, match=words) as raised:
        read(mode, reads)
    assert raised.value.kind == kind


@pytest.mark.parametrize("mode", STREAMS)
def test_a_header_is_never_taken_for_samples(mode):
    with pytest.raises(Problem, match="--format wav"):
        read(mode, [body_of(mode, "wav")], Encoding(RATE))


@pytest.mark.parametrize(
    ("bare", "headers", "words"),
    [
        (None, {}, "pass --rate"),
        (None, {"x-sample-rate": "fast"}, "pass --rate"),
        (None, {"x-sample-rate": "8000", "x-bit-depth": "32"}, "serve 16-bit"),
        (Encoding(RATE), {"x-sample-rate": "8000"}, "8000 Hz, not 24000"),
    ],
)
def test_headers_that_do_not_say_how_to_read_the_audio_are_no_finding(bare, headers, words):
    with pytest.raises(Problem, match=words) as raised:
        STREAMS["raw"](bare).read_as_stated(headers)
    assert raised.value.kind is None
