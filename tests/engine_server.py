"""vllm-omni's own server on a CPU, with Qwen3-TTS's tiny checkpoint. Its talker says more frames for a longer text.

`Server` starts this file in a release's environment, in the place of a worker.
"""

import socket
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import msgspec

from seamproof.harness.engines.vllm_omni.environment import environment_for
from seamproof.harness.running.messages import Hello
from seamproof.harness.running.releases import ReleaseWorker
from seamproof.reports.model import Options

MODEL = "tiny-qwen3-tts"


class Server(ReleaseWorker):
    def __init__(self, target, scratch):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        super().__init__(Hello(target, Options(), str(scratch)), 0, environment_for(Path(target.location).parent, len))

    def _command(self):
        command, variables = super()._command()
        return [command[0], "-P", __file__, str(self._port)], {**variables, "HF_HUB_OFFLINE": "1"}

    def wait(self):
        while self._process.poll() is None:
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/health", trust_env=False).is_success:
                    return
            time.sleep(0.5)
        self._log.seek(0)
        raise AssertionError(self._log.read().decode()[-4000:])


def serve(target, port):
    import torch

    from seamproof.harness.engines.vllm_omni.platform.devices import hasten_interpreter, prepare_process
    from seamproof.harness.graphs import capture

    capture.install()
    prepare_process(None)

    from seamproof.harness.core.sweep import Job
    from seamproof.harness.engines.vllm_omni.engine import internals
    from seamproof.harness.engines.vllm_omni.engine.deploys import Deploy
    from seamproof.harness.engines.vllm_omni.engine.prompter import Prompter, Script
    from seamproof.harness.loading.source import Source
    from seamproof.harness.weights.choice import WeightsChoice
    from seamproof.oracles.schedule import Words

    settings = {"method": "values", "path": None, "profile": "quick", "weights": WeightsChoice("seeded"), "alive": len}
    job = Job(source=Source(target, native=True), device=torch.device("cpu"), dtype=torch.float32, **settings)
    from seamproof.harness.engines.vllm_omni.models import qwen3_tts
    from seamproof.harness.engines.vllm_omni.platform.workers import OnCpu

    model, folder, stages, turn = qwen3_tts.MODEL, Path(tempfile.mkdtemp()), {}, threading.Lock()
    truth = model.write(folder, job).truth
    # The server gives a checkpoint with speakers no voice to clone, and one for cloning no speaker.
    (config := folder / "config.json").write_text(config.read_text().replace('"base"', '"custom_voice"'))
    sizes = {0: {"model_loader_extra_config": {"enable_weights_track": False}}, 1: {"dtype": "float32"}}
    deploy = Deploy.read(job.source.folder / "deploy/qwen3_tts.yaml").overlay(folder / "deploy.yaml", sizes, {}, None)

    class ByLength(Prompter):
        def rows(self):
            for name, tokens in stages[0].owners().values():
                if name not in self.steps:
                    self.add(name, Script(truth.codes(Words(tokens // 2)).T))
            return super().rows()

    prompter = ByLength(lambda: stages[0], torch.zeros(model.codec.codebooks, dtype=torch.long))

    @contextmanager
    def loading(worker):
        with model.loading(worker, job):
            yield
        if worker.vllm_config.model_config.stage_id == 0:
            model.prompt_talker(worker.model_runner.model, prompter)

    def run_freely(stage):
        stages[stage.number] = stage
        while True:
            with turn:
                stage.begin_step()
                while stage.busy:
                    time.sleep(0.002)
            time.sleep(0.002 if stage.executed else 0.02)

    OnCpu.loading = loading
    internals.run_stages_as_threads(lambda each: threading.Thread(target=run_freely, args=[each]).start(), [])
    internals.sample_greedily()
    hasten_interpreter()
    sys.argv[1:] = ["serve", str(folder), "--omni", "--deploy-config", str(deploy), "--served-model-name", MODEL]
    sys.argv += ["--host", "127.0.0.1", "--port", port, "--disable-uvicorn-access-log"]
    internals.named("vllm_omni.entrypoints.cli.main:main")()


if __name__ == "__main__":
    serve(msgspec.json.decode(sys.stdin.readline(), type=Hello).target, sys.argv[1])
