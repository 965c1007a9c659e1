"""Qwen3-Omni: a causal decoder, in overlapping windows. Its incremental codec needs SGLang's kernels and is not run."""

import torch

from ....core.blame import Double
from ....core.building import Recipe, real_decoder
from ....core.instances import twin
from ....core.truth import Truth
from ....loading.source import member
from ....weights.pretrained import QWEN3_OMNI
from ...vllm_omni.codecs.qwen import OMNI_CODEC, SIZES
from ...vllm_omni.functions.qwen3_omni.calls import transformers_config
from ...vllm_omni.functions.qwen3_omni.decoders import SMALL
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest, runner

_END_CODE = 2150
_COALESCING = ("codec_coalesce_frames", "codec_coalesce_first_frames", "codec_coalesce_early_frames")


def _mount(site: Site) -> Mounted:
    job, model = site.job, member(site.stage.module, "Qwen3OmniCode2Wav")
    recipe = Recipe(build=lambda own: model(transformers_config(**own)), small=SMALL, pretrained=QWEN3_OMNI, **SIZES)
    decoder = real_decoder(job, recipe)
    runner_class = site.member("talker_model_runner", "QwenTalkerModelRunner")
    shipped = site.pipeline.stage_named("talker_ar").factory
    wiring = {name: getattr(shipped, name) for name in _COALESCING}
    wiring |= {"code2wav_target": "code2wav", "code2wav_in_process": False}

    def talker(asked: TalkerRequest) -> Talker:
        own = runner(runner_class, outbox=asked.outbox, **wiring)
        counts = {"codec_frames_seen": 0, "codec_first_flush_done": False}
        data = Double(stage_payload=asked.payload, pending_codec_rows=[], pending_feedback_queue=[], **counts)

        def push(row: torch.Tensor) -> None:
            own.model = Double(output_codes=row[None], output_embeds=torch.zeros(1, 1))
            batch = Double(reqs=[Double(rid=asked.id)])
            own.emit_code_chunks_and_feedback(schedule_batch=batch, requests=[Double(data=data)])

        return Talker(push=push, finish=lambda: own.on_request_finished(asked.id, data), result=lambda rows: {})

    return Mounted(
        # The factory swaps layers of what it loads.
        loaders={"load_code2wav_model": lambda *_, **__: twin(decoder.module)},
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), OMNI_CODEC, _END_CODE, job),
        record=decoder.record,
    )


MODEL = Model(
    architecture="Qwen3OmniMoeForConditionalGeneration",
    folder="qwen3_omni",
    stage="code2wav",
    codec=OMNI_CODEC,
    mount=_mount,
    # A window keeps no state, so a longer request only costs more.
    max_frames=600,
    end_markers=True,
    choices=(
        ("stream_chunk_size", (1, 4, 25)),
        ("left_context_size", (1, 5, 72)),
        ("initial_codec_chunk_frames", (1, 4)),
        ("max_replay_rows", (1, 2)),
        ("enable_output_overlap", (0,)),
    ),
    promise=lambda options: (options["left_context_size"], 0),
)
