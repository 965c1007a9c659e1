"""How `probe` speaks to the engine's server."""

from ...probe.dialects import Dialect

DIALECT = Dialect(
    # Higgs decodes all the rows that have come, so its chunks have no one length.
    chunk_frames={"qwen3-omni": {"chunk_frames": 10}, "higgs-audio-v3": {}},
    bare_speech=True,
    chat_takes_voice=False,
)
