"""A stand-in for a whole engine, which needs GPUs: `python tests/release_server.py TARGET`.

It prints its URL, and serves until its input ends. Chat requests go through the target's own Qwen3-Omni producer,
packer and crop, and speech requests through its Higgs Audio v3 producer and decode stage, with the shipped chunk
settings. Windows of different requests are decoded in one batch. The talkers and the decoders' layers are ours.
"""

import queue
import sys
import threading
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from speech_server import HIGGS, QWEN, Cut, serving, speak

from seamproof.harness.core.blame import Double
from seamproof.harness.core.crops.driver import Mount
from seamproof.harness.engines.vllm_omni.functions.deploy import read_deploys
from seamproof.harness.engines.vllm_omni.functions.higgs_audio_v3 import calls as higgs_audio_v3_calls
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni import calls as qwen3_omni_calls
from seamproof.harness.loading.source import Source
from seamproof.harness.targets.resolve import resolve
from seamproof.oracles.crop_cases import Call, Request
from seamproof.oracles.geometry import Geometry

# A decode takes longer than a talker's step, so windows queue up for it. That is what makes batches.
STEPS_A_DECODE = 12


def hum(codes, geometry):
    """A causal decoder in whole numbers, so that no bit depends on the batch: `[batch, 1, samples]`."""
    pitch = codes.sum(1) + torch.nn.functional.pad(codes[:, 0], (1, -1))
    phase = (pitch[..., None] % 97 + 3) * torch.arange(geometry.hop_samples) * 7
    return ((phase + pitch[..., None]) % 16384 - 8192).flatten(1)[:, None, geometry.trim_samples :] / 32768


@dataclass
class Speaking:
    name: str
    rows: list
    payloads: list = field(default_factory=list)
    audio: queue.SimpleQueue = field(default_factory=queue.SimpleQueue)

    def chunks(self):
        while (chunk := self.audio.get()) is not None:
            if chunk is Cut:
                raise Cut
            yield chunk


class Pipeline:
    """Steps every request's talker in turn, then decodes each one's oldest waiting window in one batch."""

    def __init__(self, source, producer, deploy):
        self._produce = source.module(f"model_executor.stage_input_processors.{producer}").talker2code2wav_async_chunk
        self._manager = Double(
            connector=Double(config={"extra": dict(read_deploys(source, deploy)[0].settings)}),
            code_prompt_token_ids=defaultdict(list),
            put_req_chunk=defaultdict(int),
        )
        self._joining, self._live = queue.SimpleQueue(), []
        threading.Thread(target=self._loop, daemon=True).start()

    def respond(self, asked):
        speaking = Speaking(f"request-{asked.number}", self.rows(asked.random, frames=len(asked.prompt)))
        self._joining.put(speaking)
        return speak(asked, speaking.chunks())

    def _step(self, speaking):
        output = {"codes": {"audio": torch.tensor([speaking.rows.pop(0)])}}
        last = not speaking.rows
        request = Double(external_req_id=speaking.name, is_finished=lambda: last)
        if payload := self._produce(self._manager, output, request, last):
            self._manager.put_req_chunk[speaking.name] += 1
            speaking.payloads.append(payload)

    @torch.inference_mode()
    def _round(self):
        for _ in range(STEPS_A_DECODE):
            while not self._live or not self._joining.empty():
                self._live.append(self._joining.get())
            for speaking in self._live:
                if speaking.rows:
                    self._step(speaking)
            time.sleep(0.0005)
        if batch := [each for each in self._live if each.payloads]:
            for speaking, audio in zip(batch, self.decode([each.payloads.pop(0) for each in batch]), strict=True):
                speaking.audio.put((audio.reshape(-1) * 32768).floor().numpy().astype(np.int16))
        for speaking in [each for each in self._live if not each.rows and not each.payloads]:
            self._live.remove(speaking)
            speaking.audio.put(None)

    def _loop(self):
        while True:
            try:
                self._round()
            except Exception:
                traceback.print_exc()
                while self._live:
                    self._live.pop().audio.put(Cut)


class Qwen(Pipeline):
    def __init__(self, source):
        geometry = qwen3_omni_calls.GEOMETRY
        mount = Mount(lambda codes: hum(codes, geometry), geometry, None, torch.device("cpu"))
        self._engine = qwen3_omni_calls.Qwen3Omni(source).mount_packer(mount)()
        super().__init__(source, "qwen3_omni", "qwen3_omni_moe")

    def rows(self, random, frames):
        return random.integers(1, 2048, (frames, 16)).tolist()

    def decode(self, payloads):
        windows = [payload.codes.audio.view(16, -1) for payload in payloads]
        requests = [Request(w.shape[1], p.meta.left_context_size) for w, p in zip(windows, payloads, strict=True)]
        call = Call(tuple(requests))
        if any(request.context_frames == 0 and request.frames < call.width_frames for request in requests):
            print("batched a first chunk beside a wider window", flush=True)
        return self._engine(windows, call)


class Higgs(Pipeline):
    def __init__(self, source):
        module = source.module(f"{higgs_audio_v3_calls.FOLDER}.higgs_audio_v3_code2wav")
        self._stage = module.HiggsAudioV3Code2Wav(Double(sample_rate=24_000, num_codebooks=8, num_real_codes=1024))
        self._stage.decode_codes = lambda codes: hum(codes, Geometry(960))
        super().__init__(source, "higgs_audio_v3", "higgs_multimodal_qwen3")

    def rows(self, random, frames):
        return random.integers(1, 1024, (frames + 7, 8)).tolist()

    def decode(self, payloads):
        codes = [payload.codes.audio for payload in payloads]
        names = ("left_context_size", "right_holdback_size")
        infos = [{"meta": {name: getattr(payload.meta, name) or 0 for name in names}} for payload in payloads]
        output = self._stage.forward(
            input_ids=torch.cat(codes), runtime_additional_information=infos, seq_token_counts=list(map(len, codes))
        )
        return output.multimodal_outputs["model_outputs"]


def main(target):
    torch.set_num_threads(1)
    source = Source(resolve(target), native=False)
    qwen, higgs = Qwen(source), Higgs(source)
    with serving(lambda asked: (qwen if asked.mode == "chat" else higgs).respond(asked), QWEN, HIGGS) as server:
        print(server.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
