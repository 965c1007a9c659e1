"""The checks that found the two founding faults, and their close relatives."""

from ..checks import Check, Method

_BOTH_PATHS = ("eager", "graph")
_OFFLINE = "the whole-utterance decode, across its window boundaries"

CHECKS = (
    Check(
        "qwen3-omni/crop",
        "packer, decoder and per-request crop of one streaming call",
        "qwen3_omni:crop",
        (
            Method("trace", (100, 1500, 5000), paths=_BOTH_PATHS),
            Method("grid", parts=8),
            Method("bitwise", (4, 50, 500), part_examples=100, paths=_BOTH_PATHS),
            Method("proof", parts=2),
        ),
    ),
    Check(
        "qwen3-omni/graph",
        "bucket padding, replay, trim and buffer lifetime of the graph wrapper",
        "qwen3_omni:graph",
        (
            Method("trace", (100, 500, 2000), paths=("graph",)),
            Method("bitwise", (6, 50, 500), part_examples=100, paths=("graph",)),
            Method("proof"),
        ),
    ),
    Check(
        "qwen3-omni/offline",
        _OFFLINE,
        "qwen3_omni:offline",
        (
            Method("trace", (50, 250, 2000), paths=_BOTH_PATHS),
            Method("bitwise", (4, 20, 500), part_examples=100, paths=("eager",)),
        ),
    ),
    Check(
        "qwen3-omni/offline",
        _OFFLINE,
        "qwen3_omni:offline",
        (Method("trace", (50, 250, 2000), paths=("eager",)),),
        engines=("transformers",),
    ),
    Check(
        "qwen3-omni/stream",
        "whole requests through the streaming decoder's scheduler",
        "engines.sglang_omni.traced:stream",
        (Method("trace", (150, 1000, 4000)),),
        engines=("sglang-omni",),
    ),
    Check(
        "higgs-audio-v3/tail",
        "delay-pattern reversal and end-of-code handling, through every entry point",
        "higgs_audio_v3:tail",
        (
            Method("trace", (120, 2000, 6000)),
            Method("grid"),
            Method("bitwise", (4, 30, 500), part_examples=100),
        ),
    ),
)
