"""Fish Audio Drama 3: its talker sends whole windows, of a size that grows, and the rest comes with its result."""

import torch

from ....core.blame import Double
from ..fish import fish_model, mount_codec
from ..seams import Mounted, Site
from ..talking import Talker, TalkerRequest

_CADENCE = ("stream_stride", "stream_followup_stride_ramp", "stream_followup_stride")
# Its graphs and its FP16 decoder are for a GPU.
_EAGER = {"window_cuda_graphs": False, "decode_dtype": "float32"}


def _mount(site: Site) -> Mounted:
    streamer = site.member("request_builders", "Drama3FrameStreamer")
    result = site.member("request_builders", "Drama3GenerationResult")

    def talker(asked: TalkerRequest) -> Talker:
        stream = streamer(eos_token_id=1, **{name: asked.options[name] for name in _CADENCE})
        data = Double(stage_payload=asked.payload, frame_rows=[], prompt_row_count=0, streamed_frame_count=0)

        def push(row: torch.Tensor) -> None:
            data.frame_rows.append(row.tolist())
            asked.send(stream(asked.id, data, None))

        return Talker(push=push, result=lambda rows: result(frames=rows, prompt_row_count=0, finish_reason="stop"))

    return mount_codec(site, talker, finder="resolve_codec_directory")


MODEL = fish_model(
    architecture="FishOmniModel",
    folder="fishaudio_drama3",
    mount=_mount,
    options=lambda shipped, chosen: {**shipped, **_EAGER, **chosen},
)
