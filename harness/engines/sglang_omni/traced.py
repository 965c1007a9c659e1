"""`qwen3-omni/stream`: the scheduler around a tracer."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ....fixtures.tracer import voices
from ....oracles.geometry import Geometry
from ....oracles.pushes import Chunking
from ...core.blame import Double
from ...core.crops.tap import Decode
from ...core.pushes import Push, streaming_sweep
from ...core.sweep import Job, Sweep
from ...loading.source import member, require_signature
from .runtime import stand_in_for_sglang
from .vocoder import Messages

_GEOMETRY = Geometry(hop_samples=1920, trim_samples=555)
_SCHEDULER = "models.qwen3_omni.components.code2wav_scheduler"


class _Model(Double):
    def __call__(self, codes: torch.Tensor) -> Any:
        return self.decode(codes)


def stream(job: Job) -> Sweep[Any]:
    stand_in_for_sglang()
    job.source.require_any("Qwen3-Omni", "models.qwen3_omni")
    scheduler_class = member(job.source.module(_SCHEDULER), "Code2WavScheduler")
    require_signature(scheduler_class, "model", "device", stream_chunk_size=None, left_context_size=None)
    for method in ("handle_streaming_new_request", "handle_stream_chunk", "handle_stream_done", "run_ready_step"):
        member(scheduler_class, method)
    item_class = Messages(job.source).item

    def start(decode: Decode, chunking: Chunking) -> Push[torch.Tensor]:
        model = _Model(decode=decode, total_upsample=_GEOMETRY.hop_samples)
        scheduler = scheduler_class(
            model, "cpu", stream_chunk_size=chunking.chunk_frames, left_context_size=chunking.left_frames
        )
        sent: defaultdict[str, int] = defaultdict(int)
        # A step for one request can decode another's window, whose audio waits here for that request's next step.
        ready: defaultdict[str, list[torch.Tensor]] = defaultdict(list)

        def push(request: str, frame: torch.Tensor | None, finished: bool) -> Iterable[torch.Tensor]:
            if not sent[request]:
                asked = Double(params={"stream": True}, metadata={})
                scheduler.handle_streaming_new_request(request, Double(request_id=request, request=asked, data={}))
            if frame is not None:
                item = item_class(chunk_id=sent[request], data=frame, from_stage="talker", metadata={"stream": True})
                scheduler.handle_stream_chunk(request, item)
                sent[request] += 1
            if finished:
                scheduler.handle_stream_done(request)
            while scheduler.has_ready_work():
                scheduler.run_ready_step()
            while not scheduler.outbox.empty():
                message = scheduler.outbox.get()
                if message.type == "error":
                    raise message.data
                if message.type == "stream":
                    samples = np.frombuffer(message.data["audio_waveform"], message.data["audio_waveform_dtype"])
                    ready[message.request_id].append(torch.tensor(samples))
            return ready.pop(request, [])

        return push

    return streaming_sweep(start, voices(16, 2048), _GEOMETRY, 24_000)
