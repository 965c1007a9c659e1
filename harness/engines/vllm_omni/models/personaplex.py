"""PersonaPlex: a talker whose acoustic codebooks are a step late, and a streaming Mimi with a state for each session.

Where the target can serve it as a duplex session, each request is one. Elsewhere a request ends by its token limit.
"""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from .....fixtures.small import narrowed
from ....core.sweep import Job
from ....errors import SeamproofError
from ....graphs.capture import capturing_on
from ...mimi import CODEC, MAX_FRAMES, SMALL, mimi_truth, mimi_weights
from ...mimi_conversion import FILE_NAME, converted
from ..engine.checkpoints import TALKER, write_model
from ..engine.internals import attribute, named, swap, swapped
from ..engine.model import Checkpoint, Duplex, EngineModel, Prompt
from ..engine.prompter import Cue, Prompter, Script

_MIMI = "vllm_omni.model_executor.models.personaplex.personaplex_mimi"
_VOICE, _WORDS = "NATF2.pt", 32
_CONFIG = {
    "model_type": "personaplex",
    "text_vocab_size": _WORDS,
    "text_embedding_rows": _WORDS + 1,
    "temporal_config": {**TALKER, "vocab_size": _WORDS},
    "depformer_config": TALKER,
}
_NARROW = {"dim": "hidden_size", "num_heads": "num_attention_heads", "ffn": "intermediate_size"}
_for_good = ExitStack()


def _write(folder: Path, job: Job) -> Checkpoint:
    weights, tokenizer = mimi_weights(job), io.BytesIO()
    write_model(folder, _CONFIG)
    save_file(converted(weights), folder / FILE_NAME)
    torch.save({"embeddings": torch.zeros(2, TALKER["hidden_size"])}, folder / _VOICE)
    named("sentencepiece:SentencePieceTrainer").train(
        sentence_iterator=iter(["a"]), model_writer=tokenizer, model_type="char", num_threads=1, minloglevel=2
    )
    (folder / "tokenizer_spm_32k_3.model").write_bytes(tokenizer.getvalue())
    return Checkpoint(mimi_truth(weights, job), weights.record)


def _row(cue: Cue) -> torch.Tensor:
    return torch.cat([cue.frame[:1], cue._replace(step=cue.step - 1).frame[1:]])


def _prompt_talker(talker: Any, prompter: Prompter) -> None:
    def predict(text: torch.Tensor, hidden: torch.Tensor, num_steps: int = 0, **forced: object) -> torch.Tensor:
        """The rows after the agent's eight are its guess at what it will hear."""
        rows = torch.stack([_row(cue) for cue in prompter.cues(hidden)])
        return torch.cat([rows, rows.flip(1)], dim=1)[:, : num_steps or attribute(talker, "dep_q")]

    prompter.sign(attribute(talker, "model"))
    prompter.choose(attribute(talker, "logits_processor"), lambda cue: 3)
    attribute(talker, "depformer").forward = predict
    # What it hears does not change what it says, and encoding that would take most of a step.
    mimi = named(f"{_MIMI}:PersonaPlexMimiCodec")
    mimi.encode_frame = lambda codec, pcm, *active: torch.zeros(len(pcm), CODEC.codebooks, dtype=torch.long)


def _request(script: Script, talker: Any) -> Prompt:
    """A row is made in the step after its token, and a frame needs the row after its own."""
    return Prompt({"prompt_token_ids": [0] * 12}, len(script.frames) + 2, stops=False)


def _prepare(job: Job) -> None:
    """Mimi's sizes are literals in the target, which may build one as late as a request's first step."""
    if job.weights.kind == "seeded":
        config, sizes = named("transformers:MimiConfig"), {name: SMALL[size] for name, size in _NARROW.items()}
        _for_good.enter_context(narrowed(sys.modules[named(f"{_MIMI}:PersonaPlexMimiCodec").__module__], **sizes))
        named("transformers:MimiModel")
        _for_good.enter_context(swapped(sys.modules["transformers"], "MimiConfig", lambda: config(**SMALL)))


@contextmanager
def _loading(worker: Any, job: Job) -> Iterator[None]:
    """Mimi's graph is captured only on a device whose name is CUDA's."""
    yield
    mimi = getattr(worker.model_runner.model, "mimi", None)
    if mimi and getattr(worker.vllm_config.model_config.hf_config, "mimi_cuda_graphs", False):
        swap(f"{_MIMI}:graph_stream", torch.cuda.Stream)
        with capturing_on(worker.device) as device, swapped(mimi, "device", device):
            if not attribute(mimi, "capture_decode_graph")():
                raise SeamproofError("Mimi's graph cannot be captured; run with SEAMPROOF_DEBUG=1 to see why")


MODEL = EngineModel(
    pipeline="personaplex",
    codec=CODEC,
    write=_write,
    prompt_talker=_prompt_talker,
    request=_request,
    duplex=Duplex(
        {"voice": _VOICE, "instructions": "a"},
        {"audio": bytes(4 * CODEC.hop_samples), "format": "pcm_f32le", "sample_rate_hz": CODEC.sample_rate},
        plain_requests=True,
    ),
    prepare=_prepare,
    loading=_loading,
    graphs=True,
    not_checked=("TF32 in Mimi's decoder, and the talker's graphs, where the deploy file has them",),
    variations=({"codec_chunk_frames": 7, "initial_codec_chunk_frames": 2},),
    # The talker's context holds a prompt too.
    max_frames=MAX_FRAMES - 200,
)
