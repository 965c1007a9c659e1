"""MOSS-TTS: the mono codec, with a slot of state for each request. Its talker's codebooks are delayed."""

from dataclasses import replace

import torch
from torch.nn.functional import pad

from ....core.blame import Double
from ....core.truth import Codec
from ....weights.pretrained import MOSS_TTS
from ..moss import CHOICES, MAX_FRAMES, mount_codec
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest, delayed

CODEC = Codec(codebooks=32, codebook_size=1024, hop_samples=1920)
PRETRAINED = replace(
    MOSS_TTS,
    renames=(("_projs.0.", "_proj."), (".linear1.", ".ffn.linear1."), (".linear2.", ".ffn.linear2.")),
)
_PAD_CODE = 1024
# Each row begins with a text token, of which only these matter.
_START, _END, _SPEAKING, _WINDING_DOWN = range(4)
_CONFIG = Double(
    n_vq=CODEC.codebooks,
    sampling_rate=CODEC.sample_rate,
    audio_pad_code=_PAD_CODE,
    audio_start_token_id=_START,
    audio_end_token_id=_END,
    audio_assistant_gen_slot_token_id=_SPEAKING,
)


def _rows(frames: torch.Tensor, last: bool) -> torch.Tensor:
    rows = pad(delayed(_PAD_CODE, _PAD_CODE)(frames, last), (1, 0, 1, last), value=_PAD_CODE)
    rows[:, 0] = _WINDING_DOWN
    rows[0, 0], rows[1 : 1 + len(frames), 0] = _START, _SPEAKING
    if last:
        rows[-1, 0] = _END
    return rows


def _mount(site: Site) -> Mounted:
    stream = site.member("request_builders", "make_moss_tts_stream_output_builder")()
    state = site.member("payload_types", "MossTTSState")

    def talker(asked: TalkerRequest) -> Talker:
        data = Double(stage_payload=asked.payload, req=None, model_config=_CONFIG, state=state(), output_rows=[])
        vars(data).update(assistant_prefix_rows=None, stream_output_row_count=0, stream_row_count=0)
        vars(data).update(stream_prefix_scanned=False, stream_audio_active=False, stream_audio_ended=False)

        def push(row: torch.Tensor) -> None:
            data.output_rows.append(row)
            asked.send(stream(asked.id, data, Double(data=int(row[0]))))

        return Talker(push=push, result=lambda rows: state(delayed_audio_codes=rows[1:-1, 1:]).to_dict())

    processor = {"load_moss_processor": Double(model_config=_CONFIG)}
    return mount_codec(site, CODEC, PRETRAINED, talker, channels=1, processor=processor)


MODEL = Model(
    architecture="MossTTSDelayModel",
    folder="moss_tts",
    stage="vocoder",
    codec=CODEC,
    mount=_mount,
    max_frames=MAX_FRAMES,
    rows=_rows,
    choices=CHOICES,
)
