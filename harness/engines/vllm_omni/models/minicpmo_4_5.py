"""MiniCPM-o 4.5: Step-Audio2's decoder behind a stage of its own, which batches requests that share a voice."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import soundfile
import torch

from .....oracles.stream_cases import Settings
from ....core.instances import constructed_with
from ....errors import SeamproofError
from ....loading.definitions import definition
from ....loading.runtime import WORKING
from ....loading.source import Source, name_in
from ....loading.traits import only_with, parts
from ..codecs.cosyvoice2 import CODEC, build_flow, build_hift, core_class, decode, prompt_of
from ..codecs.flow import MAX_FRAMES, Voice, seeded_flow, voice_of
from ..fields import require_fields
from ..runner import runner_of
from ..seams import Model, Mounted, Site
from ..stages import construct, install, vllm_config
from ..streams.common import AUDIO, CHUNK, CHUNKS, LEFT, LEFTS, nothing
from ..streams.payloads import window
from ..streams.producer import Producer
from ..talker import SEGMENT_STEPS, Ending, Moment, Step, Talker, number_in

_SILENT_CODE = 4218


def _say_minicpmo(moment: Moment) -> Step:
    """In a duplex session, `make_omni_output` flags every step of the segment that ends the turn."""
    duplex = {"native_duplex": True, "duplex_epoch": 0, "duplex_turn_id": 0, "turn_end": moment.last_segment}
    flags = {f"meta.{name}": torch.tensor(value) for name, value in duplex.items() if moment.session}
    return Step({AUDIO: moment.row, **flags})


PRODUCER = Producer(
    pipelines=("minicpmo_4_5",),
    deploys="minicpmo_4_5.*",
    # `make_omni_output` passes on the code that was sampled a step before, or an empty delta when there is none.
    talker=Talker(
        codebooks=1,
        codebook_size=6561,
        prefill=lambda reference: nothing(1),
        say=_say_minicpmo,
        endings={
            "with-last-row": Ending(),
            "after-last-row": Ending((nothing(1),)),
            "session": Ending(reason="session"),
        },
        unsaid=("meta.llm_output_text_utf8", "request_id"),
    ),
    read=window(1),
    options={**CHUNKS, **LEFTS},
    request_options={SEGMENT_STEPS: (3, 7, 25, 26)},
    least_context=lambda settings, delivered: (number_in(settings, LEFT, 3), 0),
    prelude=lambda settings: [(_SILENT_CODE,)] * number_in(settings, LEFT, 3),
)


_LOADER = "model_executor.models.minicpmo_4_5.minicpmo_4_5_token2wav"
# The lookahead after the voice, and the frames that every request's audio begins with.
_SILENCE = torch.full((1, 3), _SILENT_CODE)
# A recording spells its codes out in steps that survive a 16-bit file. The stage pads it with zeros.
_STEP = 4 / 32768
_RATE = "ref_audio_sr"
# A graph would keep the noise that it was captured with.
_EAGER = {"enable_hift_graph": False, "enable_cfm_graph": False}


def _recorded(reference: torch.Tensor) -> dict[str, object]:
    """The stage before the talker leaves the recording on the request."""
    recording = {"codes": {"ref": ((reference.flatten() + 1) * _STEP).tolist()}}
    return {runner_of(Source.current).information[0]: {**recording, "meta": {_RATE: CODEC.sample_rate}}}


def _require_recordings(site: Site) -> None:
    """The producer passes both on under the same names, so its payload's types must have them."""
    require_fields(site.job.source, "ref")
    if not only_with([_RATE], parts(site.job.source.module(site.pipeline.module))):
        raise SeamproofError(f"the producer's payloads have no {_RATE}; update seamproof if it was renamed")


def _mount(site: Site) -> Mounted:
    job = site.job
    source, cls = job.source, site.pipeline.stage
    flow, hift, core = build_flow(job.dtype), build_hift(source, cls), core_class(source, cls)
    loader = definition(source, _LOADER, "MiniCPMO45Token2wav", "set_stream_cache", "stream", user=cls)
    _require_recordings(site)
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "assets", "token2wav").mkdir(parents=True)
    soundfile.write(default := Path(folder.name, "default.wav"), [0.0], CODEC.sample_rate)

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        silence = _SILENCE.to(codes.device)
        return decode(flow, hift, torch.cat([silence, codes], dim=1), voice, lookahead=silence)

    def hear(file: str) -> tuple[object, ...]:
        steps = (torch.from_numpy(soundfile.read(file)[0]) / _STEP).round().long()
        return prompt_of(voice_of(steps[steps > 0] - 1, job.device))

    def load(instance: Any) -> None:
        install(instance, _flow=flow, _hift=hift, _models_loaded=True, _prepare_prompt=hear)

    def new_stage(settings: Settings) -> Any:
        extra = {**settings, **_EAGER, "prompt_wav": str(default)}
        stage = construct(site.pipeline.stage, vllm_config(job.device, extra, model=folder.name))
        with (
            patch.object(core, name_in(core, "_ensure_models_loaded"), load),
            constructed_with(loader, device=job.device),
            # Some releases take the loader from another package, and have one like it for other hardware.
            patch.dict(WORKING, {"stepaudio2.token2wav.Token2wav": loader}),
        ):
            stage.load_weights(())
        return stage

    truth, record = seeded_flow(job, CODEC, flow, hift, whole, lead_frames=_SILENCE.shape[1])
    return Mounted(new_stage=new_stage, truth=truth, record=record)


MODEL = Model(
    pipeline="minicpmo_4_5",
    # The context is the encoder's lookahead, so only the model's own is valid.
    producer=replace(PRODUCER, options={CHUNK: CHUNKS[CHUNK]}),
    codec=CODEC,
    mount=_mount,
    sampled=True,
    references=True,
    on_request=_recorded,
    max_frames=MAX_FRAMES,
)
