"""Higgs Audio v3: a DAC that is not causal, in overlapping windows. Its talker's codebooks are delayed."""

from .....fixtures.higgs_codec import HiggsCodec
from ....core.blame import Double
from ....core.building import Recipe, real_decoder
from ....core.truth import Truth
from ....weights.pretrained import HIGGS_AUDIO_V3
from ...vllm_omni.codecs.higgs import CODEC, SIZES
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest, delayed, runner

_BEGIN_CODE, _END_CODE = 1024, 1025
_VOCABULARY = {"num_codebooks": CODEC.codebooks, "codebook_size": _END_CODE + 1}
_CADENCE = ("stream_stride", "stream_followup_stride", "initial_chunk_frames")
_RECIPE = Recipe(build=lambda own: HiggsCodec(**own), small={"width": 64}, pretrained=HIGGS_AUDIO_V3, **SIZES)


def _mount(site: Site) -> Mounted:
    job = site.job
    decoder = real_decoder(job, _RECIPE)
    # The target wraps transformers' model of the same layers, which cannot be imported without torchaudio.
    model = Double(
        decode=lambda codes: Double(audio_values=decoder.decode(codes)),
        parameters=decoder.module.parameters,
        config=Double(hop_length=CODEC.hop_samples),
    )
    codec, state = (
        site.member("audio_codec", "HiggsAudioCodec"),
        site.member("payload_types", "HiggsTtsState"),
    )
    runner_class = site.member("model_runner", "HiggsTTSModelRunner")
    metadata = site.member("request_builders", "build_higgs_stream_metadata")

    def talker(asked: TalkerRequest) -> Talker:
        own = runner(runner_class, outbox=asked.outbox, vocoder_target="vocoder")
        counts = {"stream_code_seen_rows": 0, "stream_code_next_flush_rows": 0, "stream_code_first_flush_done": False}
        data = Double(stream_code_buffer=[], **counts, **_VOCABULARY)
        data.stream_metadata = metadata(asked.payload, data, **{name: asked.options[name] for name in _CADENCE})
        return Talker(
            push=lambda row: own.queue_or_emit_code_chunk(Double(request_id=asked.id, data=data), row),
            finish=lambda: own.on_request_finished(asked.id, data),
            result=lambda rows: state(output_codes_delayed=rows.tolist(), **_VOCABULARY).to_dict(),
        )

    return Mounted(
        loaders={
            "resolve_checkpoint": str,
            "get_or_load_codec": lambda *_: codec(model, device=job.device),
        },
        talker=talker,
        truth=Truth(lambda codes, reference: decoder.decode(codes[None]), CODEC, None, job),
        record=decoder.record,
    )


MODEL = Model(
    architecture="HiggsMultimodalQwen3ForConditionalGeneration",
    folder="higgs_tts",
    stage="vocoder",
    codec=CODEC,
    mount=_mount,
    # A window keeps no state, so a longer request only costs more.
    max_frames=600,
    rows=delayed(_BEGIN_CODE, _END_CODE),
    choices=(
        ("stream_stride", (8, 12, 20)),
        ("stream_followup_stride", (1, 3, 10)),
        ("initial_chunk_frames", (0, 1, 4)),
        ("stream_overlap_tokens", (0, 2, 25)),
        ("stream_holdback_tokens", (0, 1)),
    ),
    # The frames that it holds back are not decoded either, so they are no right context.
    promise=lambda options: (options["stream_overlap_tokens"], 0),
)
