"""How `probe` speaks to the engine's server."""

from ...probe.dialects import Dialect

DIALECT = Dialect(
    chunk_frames={
        "qwen3-omni": {"chunk_frames": 25, "initial_frames": 4},
        "higgs-audio-v3": {"chunk_frames": 25, "initial_frames": 1, "holdback_frames": 4},
    },
    seeds_stages=True,
)
