"""vllm-omni's checks. Each file in `models/` gives its `stream` and `seams` checks by being there."""

from ...checks import Check, Dialect, Engine, Method, model_files

_BOTH_PATHS = ("eager", "graph")
OFFLINE = "the whole-utterance decode, across its window boundaries"

_QWEN3_OMNI_AND_HIGGS = (
    Check(
        "qwen3-omni/crop",
        "packer, decoder and per-request crop of one streaming call",
        "engines.vllm_omni.functions.qwen3_omni.crops:crop",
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
        "engines.vllm_omni.functions.qwen3_omni.crops:graph",
        (
            Method("trace", (100, 500, 2000), paths=("graph",)),
            Method("bitwise", (6, 50, 500), part_examples=100, paths=("graph",)),
            Method("proof"),
        ),
    ),
    Check(
        "qwen3-omni/offline",
        OFFLINE,
        "engines.vllm_omni.functions.qwen3_omni.crops:offline",
        (
            Method("trace", (50, 250, 2000), paths=_BOTH_PATHS),
            Method("bitwise", (4, 20, 500), part_examples=100, paths=("eager",)),
        ),
    ),
    Check(
        "higgs-audio-v3/tail",
        "delay-pattern reversal and end-of-code handling, through every entry point",
        "engines.vllm_omni.functions.higgs_audio_v3.tail:tail",
        (
            Method("trace", (120, 2000, 6000)),
            Method("grid"),
            Method("bitwise", (4, 30, 500), part_examples=100),
        ),
    ),
)


_TRACE = Method("trace", (100, 500, 2000), part_examples=500)
_GRID = Method("grid")
_BITWISE = Method("bitwise", (8, 60, 300), part_examples=100)
_WINDOWS, _BOTH = ("windows",), ("windows", "chunks")
_WINDOW_TRACE = Method("trace", (100, 500, 2000), part_examples=500, paths=_WINDOWS)

# Baselines digest a check's first method, so `bitwise` comes first where the faults lie beyond a tracer's sight.
DECODERS = (
    Check(
        "fish-speech/crop",
        "batch padding and context crop of the DAC stage",
        "engines.vllm_omni.functions.fish_speech:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "audio8-tts/crop",
        "request split and context crop of the codec stage",
        "engines.vllm_omni.functions.audio8_tts:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "voxtral-tts/crop",
        "header parsing, end of audio, batch padding and context crop of the tokenizer stage",
        "engines.vllm_omni.functions.voxtral_tts:crop",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "mimo-audio/crop",
        "patch unpacking, packed batches and context crop of the code2wav stage",
        "engines.vllm_omni.functions.mimo_audio:sweep:crop",
        (_BITWISE, _TRACE, _GRID),
    ),
    Check(
        "mimo-audio/graph",
        "bucket padding, masks, replay and trim of the graph wrapper",
        "engines.vllm_omni.functions.mimo_audio:sweep:graph",
        (_BITWISE, _TRACE),
    ),
    Check(
        "higgs-audio-v2/crop",
        "request split and context crop of the code2wav stage",
        "engines.vllm_omni.functions.higgs_audio:crop:v2",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "higgs-audio-v3/crop",
        "request split, context crop and holdback of the code2wav stage",
        "engines.vllm_omni.functions.higgs_audio:crop:v3",
        (_TRACE, _GRID, _BITWISE),
    ),
    Check(
        "qwen3-tts/crop",
        "batches, context crop and per-request decoder state of the code2wav stage",
        "engines.vllm_omni.functions.qwen3_tts.crops:sweep:crop",
        (
            Method("bitwise", (6, 50, 300), part_examples=100, paths=_BOTH),
            _WINDOW_TRACE,
            Method("grid", paths=_WINDOWS),
        ),
    ),
    Check(
        "qwen3-tts/graph",
        "bucket padding, replay, trim and per-request state of the graph wrappers",
        "engines.vllm_omni.functions.qwen3_tts.crops:sweep:graph",
        (Method("bitwise", (4, 25, 300), part_examples=100, paths=_BOTH), _WINDOW_TRACE),
    ),
    Check(
        "moss-tts/graph",
        "bucket padding, replay, trim and state slots of the graph wrappers",
        "engines.vllm_omni.functions.moss_tts.crops:graph",
        (
            Method("bitwise", (8, 60, 300), part_examples=100, paths=(*_WINDOWS, "chunks-v1", "chunks-v2")),
            _WINDOW_TRACE,
        ),
    ),
)


_SUBJECTS = {
    "seams": "the whole engine's audio, whatever is said: codes, voices, lengths and chunk sizes",
    "stream": "the whole engine's audio, however it is delivered: lag, load, prefill and each way to end",
}
# One part, since each worker would start engines of its own.
_VALUES = Method("values", (3, 20, 200), part_examples=200)


def engine_checks(model: str) -> list[Check]:
    """For a file in `models/`, or one that the target declares."""
    build = f"engines.vllm_omni.engine.sweep:build:{model}"
    return [
        Check(f"{model}/{subject}", about, f"{build}:{subject}", (_VALUES,), whole_engine=True)
        for subject, about in _SUBJECTS.items()
    ]


COVERAGE = Check(
    "unchecked/stream",
    "lists the target's pipelines that end in audio, and names those that no check covers",
    "engines.vllm_omni.coverage:unchecked",
    (Method("trace"),),
)

MODELS = [file.replace("_", "-") for file in model_files(__file__)]
_WHOLE = (check for model in MODELS for check in engine_checks(model))
_SERVER = Dialect(
    chunk_frames={
        "qwen3-omni": {"chunk_frames": 25, "initial_frames": 4},
        "higgs-audio-v3": {"chunk_frames": 25, "initial_frames": 1, "holdback_frames": 4},
    },
    seeds_stages=True,
)
ENGINE = Engine(checks=(*_QWEN3_OMNI_AND_HIGGS, *DECODERS, *_WHOLE, COVERAGE), runtime="vllm", server=_SERVER)
