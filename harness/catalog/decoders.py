"""The `crop` and `graph` checks of the other models.

Baselines digest a check's first method, so `bitwise` comes first where the faults lie beyond a tracer's sight.
"""

from ..checks import Check, Method

_TRACE = Method("trace", (100, 500, 2000), part_examples=500)
_GRID = Method("grid")
_BITWISE = Method("bitwise", (8, 60, 300), part_examples=100)
_WINDOWS, _BOTH = ("windows",), ("windows", "chunks")
_WINDOW_TRACE = Method("trace", (100, 500, 2000), part_examples=500, paths=_WINDOWS)

CHECKS = (
    Check(
        "fish-speech/crop",
        "batch padding and context crop of the DAC stage",
        "decoders.fish_speech:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "audio8-tts/crop",
        "request split and context crop of the codec stage",
        "decoders.audio8_tts:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "voxtral-tts/crop",
        "header parsing, end of audio, batch padding and context crop of the tokenizer stage",
        "decoders.voxtral_tts:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "mimo-audio/crop",
        "patch unpacking, packed batches and context crop of the code2wav stage",
        "decoders.mimo_audio:sweep:crop",
        (_BITWISE, _TRACE, _GRID),
    ),
    Check(
        "mimo-audio/graph",
        "bucket padding, masks, replay and trim of the graph wrapper",
        "decoders.mimo_audio:sweep:graph",
        (_BITWISE, _TRACE),
    ),
    Check(
        "higgs-audio-v2/crop",
        "request split and context crop of the code2wav stage",
        "decoders.higgs_audio:crop:v2",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "higgs-audio-v3/crop",
        "request split, context crop and holdback of the code2wav stage",
        "decoders.higgs_audio:crop:v3",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "qwen3-tts/crop",
        "batches, context crop and per-request decoder state of the code2wav stage",
        "decoders.qwen3_tts:sweep:crop",
        (
            Method("bitwise", (6, 50, 300), part_examples=100, paths=_BOTH),
            _WINDOW_TRACE,
            Method("grid", paths=_WINDOWS),
        ),
    ),
    Check(
        "qwen3-tts/graph",
        "bucket padding, replay, trim and per-request state of the graph wrappers",
        "decoders.qwen3_tts:sweep:graph",
        (Method("bitwise", (4, 25, 300), part_examples=100, paths=_BOTH), _WINDOW_TRACE),
    ),
    Check(
        "moss-tts/graph",
        "bucket padding, replay, trim and state slots of the graph wrappers",
        "decoders.moss_tts:graph",
        (
            Method("bitwise", (8, 60, 300), part_examples=100, paths=(*_WINDOWS, "chunks-v1", "chunks-v2")),
            _WINDOW_TRACE,
        ),
    ),
)
