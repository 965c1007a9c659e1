"""MOSS-TTS Local: the stereo codec, with a slot of state for each request."""

from dataclasses import replace

import torch
from torch.nn.functional import pad

from ....core.blame import Double
from ....core.truth import Codec
from ....weights.pretrained import MOSS_TTS
from ..moss import CHOICES, MAX_FRAMES, mount_codec
from ..seams import Model, Mounted, Site
from ..talking import Talker, TalkerRequest, runner

_CHANNELS = 2
CODEC = Codec(codebooks=12, codebook_size=1024, hop_samples=_CHANNELS * 3840, sample_rate=_CHANNELS * 48_000)
PRETRAINED = replace(
    MOSS_TTS,
    repository="OpenMOSS-Team/MOSS-Audio-Tokenizer-v2",
    assumes={"sampling_rate": 48_000, "downsample_rate": 3840, "number_channels": _CHANNELS},
)


def _mount(site: Site) -> Mounted:
    runner_class = site.member("model_runner", "MossTTSLocalModelRunner")
    metadata = site.member("request_builders", "build_moss_tts_local_stream_metadata")
    state = site.member("payload_types", "MossTTSLocalState")

    def talker(asked: TalkerRequest) -> Talker:
        own = runner(runner_class, outbox=asked.outbox)
        data = Double(stream_pending_rows=[], stream_first_batch_sent=False)
        data.stream_metadata = metadata(asked.payload, n_vq=CODEC.codebooks)

        def push(row: torch.Tensor) -> None:
            data.stream_pending_rows.append(row)
            own.flush_stream_rows(asked.id, data, force=False)

        return Talker(
            push=push,
            finish=lambda: own.on_request_finished(asked.id, data),
            result=lambda rows: state(audio_codes=rows[:, 1:]).to_dict(),
        )

    processor = {"load_moss_tts_local_processor": Double(model_config=Double(n_vq=CODEC.codebooks))}
    return mount_codec(site, CODEC, PRETRAINED, talker, channels=_CHANNELS, processor=processor)


MODEL = Model(
    architecture="MossTTSLocalModel",
    folder="moss_tts_local",
    stage="vocoder",
    codec=CODEC,
    mount=_mount,
    max_frames=MAX_FRAMES,
    # Each row begins with a text token.
    rows=lambda frames, last: pad(frames, (1, 0)),
    choices=CHOICES,
)
