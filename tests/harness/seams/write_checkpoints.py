"""`python write_checkpoints.py FOLDER` writes a small checkpoint for each model, in its repository's layout.

The layouts are those that the engines' own loaders read, and are not taken from seamproof's declarations. The tensors
are those of the seeded decoder.
"""

import json
import re
import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path

import torch
from safetensors.torch import save_file

from seamproof.harness.core import building
from seamproof.harness.core.sweep import Job
from seamproof.harness.engines.sglang_omni.seams import seams as sglang_seams
from seamproof.harness.engines.vllm_omni.declared import find_model
from seamproof.harness.loading.source import Source
from seamproof.harness.targets.resolve import resolve
from seamproof.harness.weights.choice import WeightsChoice

TOKENIZER = {"prefix": "decoder.", "section": ["decoder_config"], "other": "encoder.weight"}
MOSS_NAMES = {
    r"\.attn\.(in|out)_proj\.": r".self_attn.\1_projs.0.",
    r"\.ff(\d)\.": r".linear\1.",
    r"\.ls(\d)\.": r".layer_scale_\1.",
    r"^(quantizer|decoder\.\d+)\.(in|out)_proj\.": r"\1.\2put_proj.",
}
LAYOUTS = {
    "vllm-omni==0.30.0": {
        "audex": {"subfolder": "audex_causal_speech_decoder"},
        "breeze-tts-2": {**TOKENIZER, "subfolder": "audio_tokenizer"},
        "qwen3-tts": {**TOKENIZER, "subfolder": "speech_tokenizer"},
        "higgs-audio-v2": {"names": {r"codebook\.weight": "codebook.embed"}, "other": "acoustic_encoder.weight"},
        "mimo-audio": {"other": "encoder.layers.0.weight"},
        # sglang-omni knows this codec's tensor names by its config's silence about channels.
        "moss-tts": {"names": MOSS_NAMES, "other": "encoder.1.weight", "unstated": ["number_channels"]},
        "qwen3-omni": {"prefix": "code2wav.", "section": ["code2wav_config"], "other": "talker.weight"},
        "voxtral-tts": {
            "prefix": "audio_tokenizer.",
            "files": ("params.json", "consolidated.safetensors"),
            "section": ["multimodal", "audio_tokenizer_args"],
            "other": "layers.0.weight",
        },
    },
    "sglang-omni==0.1.9": {
        "moss-tts-local": {"other": "encoder.1.weight"},
        "nemotron-voicechat": {
            "prefix": "tts_model.audio_codec.",
            "section": ["model", "speech_generation", "model", "codec_config"],
            "other": "tts_model.audio_codec.encoder.weight",
        },
    },
}


class Made(BaseException):
    pass


def seeded(job, recipe, real_module=building.real_module):
    """Seeding folds normalised weights, and a checkpoint has them as a length and a direction."""
    if quantizer := recipe.small.get("quantizer_kwargs"):
        # MOSS-TTS's checkpoints have 32 codebooks, of which a model may use fewer.
        recipe = replace(recipe, small={**recipe.small, "quantizer_kwargs": {**quantizer, "num_quantizers": 32}})
    folded, state = real_module(job, recipe)[0].state_dict(), {}
    for name in recipe.build(recipe.small).state_dict():
        weight = folded[re.sub(r"parametrizations\.weight\.original\d$|weight_[gv]$", "weight", name)]
        state[name] = torch.norm_except_dim(weight) if name.endswith(("original0", "weight_g")) else weight
    raise Made(state, recipe.small)


def write(
    folder,
    state,
    settings,
    *,
    subfolder="",
    prefix="",
    section=(),
    names=(),
    other=None,
    unstated=(),
    files=("config.json", "model.safetensors"),
):
    (folder := folder / subfolder).mkdir(parents=True)
    for pattern in names:
        state = {re.sub(pattern, names[pattern], name): tensor for name, tensor in state.items()}
    tensors = {prefix + name: tensor.clone().contiguous() for name, tensor in state.items()}
    save_file(tensors | ({other: torch.ones(3)} if other else {}), folder / files[1])
    settings = {key: value for key, value in settings.items() if key not in unstated}
    (folder / files[0]).write_text(json.dumps(reduce(lambda inner, key: {key: inner}, reversed(section), settings)))


def main(root):
    building.real_module = seeded
    for spec, layouts in LAYOUTS.items():
        source = Source(resolve(spec), native=False)
        how = {"weights": WeightsChoice("seeded"), "device": torch.device("cpu"), "dtype": torch.float32}
        job = Job(source=source, method="values", path=None, profile="quick", alive=lambda note: None, **how)
        for model, layout in layouts.items():
            try:
                if source.target.engine == "vllm-omni":
                    find_model(source, model).write(root / "seeded" / model, job)
                else:
                    sglang_seams(job, model.replace("-", "_"))
            except Made as made:
                write(root / model, *made.args, **layout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
