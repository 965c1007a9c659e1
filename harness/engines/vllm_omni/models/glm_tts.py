"""GLM-TTS: flow matching and the vocoder over the whole prefix for every chunk, joined by a crossfade."""

import tempfile
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch

from ....core.blame import Double
from ....core.instances import constructed_with
from ....core.truth import Codec
from ....loading.definitions import definition, home
from ....loading.source import member
from ..codecs.flow import (
    HIFT_CHANNELS,
    HOP_SAMPLES,
    MAX_FRAMES,
    MELS_A_FRAME,
    Voice,
    building_a_dit,
    hift_class,
    restarted,
    seeded_flow,
    voice_of,
)
from ..seams import Model, Mounted, Site
from ..stages import construct, install, vllm_config
from ..streams.common import CHUNK, CHUNKS, whole_prefix
from ..streams.payloads import window
from ..streams.producer import Producer
from ..talker import LIMIT, Ending, Step, Talker

_NO_TOKEN = Step({"speech_tokens": torch.full((1, 1), -1)})

PRODUCER = Producer(
    pipelines=("glm_tts",),
    deploys="glm_tts.*",
    # `preprocess` passes on the token that was sampled a step before, or -1 for the prompt and for a text token.
    talker=Talker(
        codebooks=1,
        codebook_size=32768,
        prefill=lambda reference: _NO_TOKEN,
        say=lambda moment: Step({"speech_tokens": moment.row}),
        pause=_NO_TOKEN,
        endings={"with-last-row": Ending(), "after-last-row": Ending((_NO_TOKEN,))},
        unsaid=("prompt_speech_token", "prompt_token", "prompt_feat", "embedding"),
    ),
    read=window(1),
    options={CHUNK: (*CHUNKS[CHUNK], (2, 5, 9), (1, 30))},
    least_context=whole_prefix,
)


CODEC = Codec(codebooks=1, codebook_size=32768, hop_samples=HOP_SAMPLES)
_FOLDER = "model_executor.models.glm_tts"
_SMALL = {"trans_dim": 32, "depth": 1, "heads": 2, "dim_head": 16, "text_emb_dim": 32, "conv_layers": 1}


def _prefill(reference: torch.Tensor) -> Step:
    """`make_omni_output` passes the voice on once, beside the prompt's placeholder."""
    voice = dict(zip(("prompt_speech_token", "prompt_feat", "embedding"), voice_of(reference), strict=True))
    return Step({"speech_tokens": torch.full((1, 1), -1), **voice})


# Only audio tokens and the stop token are sampled, and a step passes on the one before, so a finish has a row.
_TALKER = replace(PRODUCER.talker, prefill=_prefill, endings={"with-last-row": Ending(), "limit": LIMIT})


def _mount(site: Site) -> Mounted:
    job, source = site.job, site.job.source
    find = partial(definition, source, user=site.pipeline.stage)
    with building_a_dit(source), tempfile.TemporaryDirectory() as folder:
        given = vllm_config(job.device, {}, model=folder, model_stage=site.pipeline.role)
        given.scheduler_config = Double(max_num_seqs=site.deploy.decoder.max_num_seqs or 1)
        with constructed_with(find(f"{_FOLDER}.glm_tts_dit", "GLMTTSDiT", *_SMALL), **_SMALL) as made:
            stage = construct(site.pipeline.stage, given).eval()
        wrapper = find(f"{_FOLDER}.vocoder", "HiFTWrapper", "state_dict", "device")
    (dit,), decoder = made, member(stage, "model", "n_timesteps")
    with (
        constructed_with(hift_class(source), base_channels=HIFT_CHANNELS) as made,
        constructed_with(member(home(wrapper), "ConvRNNF0Predictor", "cond_channels"), cond_channels=16),
        patch.object(torch.nn.Module, "load_state_dict"),
    ):
        vocoder = wrapper({}, torch.device("cpu"))
    install(decoder, _vocoder=vocoder)
    (hift,), vocoder.device = made, job.device
    sample = member(decoder, "_do_sample", "speech_tokens", "mel_cond", "n_timesteps", "block_pattern")

    def whole(codes: torch.Tensor, voice: Voice) -> torch.Tensor:
        """The stage's solver, with no cache and no mask, behind the voice's spectrogram."""
        condition = torch.nn.functional.pad(voice.mel, (0, 0, 0, MELS_A_FRAME * codes.shape[1]))
        mel, _ = sample(
            speech_tokens=torch.cat([voice.tokens, codes], dim=1),
            mel_cond=condition,
            condition=condition,
            padding_mask=torch.ones_like(condition[..., 0], dtype=torch.bool),
            spkr_embedding=torch.nn.functional.normalize(voice.speaker),
            n_timesteps=member(decoder, "n_timesteps"),
        )
        audio: torch.Tensor = hift.inference(mel[:, voice.mel.shape[1] :].transpose(1, 2).float())[0]
        return audio

    truth, record = seeded_flow(job, CODEC, dit, hift, whole)
    return Mounted(new_stage=lambda settings: restarted(stage, (dit, vocoder)), truth=truth, record=record)


MODEL = Model(
    pipeline="glm_tts",
    producer=replace(PRODUCER, talker=_TALKER),
    codec=CODEC,
    mount=_mount,
    sampled=True,
    references=True,
    max_frames=MAX_FRAMES,
)
