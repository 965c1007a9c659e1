"""Every declared checkpoint, small and in its repository's layout, through the one loader."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from seamproof.harness.core.building import Recipe, real_decoder
from seamproof.harness.core.sweep import Job
from seamproof.harness.errors import SeamproofError
from seamproof.harness.weights.choice import WeightsChoice
from seamproof.harness.weights.pretrained import Pretrained
from seamproof.oracles.schedule import Request, Schedule
from support import play

SHORT = [Schedule((Request((3,), ending="abort"),))]
# The first three are read by both engines, and are written from vllm-omni's modules.
MODELS = {
    "vllm-omni==0.30.0": "moss-tts qwen3-omni voxtral-tts audex breeze-tts-2 qwen3-tts higgs-audio-v2 mimo-audio",
    "sglang-omni==0.1.9": "moss-tts qwen3-omni voxtral-tts moss-tts-local nemotron-voicechat",
}


def test_each_model_runs_on_its_checkpoint_and_two_engines_read_one_alike(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("write_checkpoints.py"), tmp_path], check=True)
    setups = []
    for target, models in MODELS.items():
        weights = tuple(f"{model}={tmp_path / model}" for model in models.split())
        results = play(target, {f"{model}/seams": SHORT for model in models.split()}, tmp_path, weights=weights)
        outcomes = {check: (r.reason or r.verdict, r.setup.get("weights")) for check, r in results.items()}
        assert outcomes == dict.fromkeys(results, ("pass", "folder"))
        setups.append([(r.setup["weights_sha256"], r.setup["output_rms"]) for r in results.values()])
    first, second = setups
    assert [digest for digest, _ in first[:3]] == [digest for digest, _ in second[:3]]
    # Only Qwen3-Omni sounds the same: sglang-omni uses more of MOSS-TTS's codebooks, and fades Voxtral's audio in.
    assert first[1] == second[1]


class Tiny(torch.nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.table, self.encoder = torch.nn.Embedding(8, settings["width"]), torch.nn.Linear(1, 1)
        self.wave = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(settings["width"], 64, bias=False))

    def forward(self, codes):
        return self.wave(self.table(codes).sum(1)).flatten(1)[:, None]


TINY = Pretrained(
    repository=None,
    subfolder="codec",
    prefix="model.",
    wanted="(?!encoder).*",
    section=("codec",),
    assumes={"rate": 16_000},
    renames=(("codes.", "table."),),
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "codec").mkdir()
    torch.manual_seed(0)
    shapes = {"codes.weight": (8, 5), "wave.weight_g": (64, 1), "wave.weight_v": (64, 5), "encoder.other": (2,)}
    save_file({f"model.{n}": torch.randn(shape) for n, shape in shapes.items()}, tmp_path / "codec/model.safetensors")
    (tmp_path / "codec/config.json").write_text('{"codec": {"width": 5}}')
    return tmp_path


def decoder(weights, run=Tiny.forward):
    how = {"method": "values", "path": None, "profile": "quick", "device": torch.device("cpu"), "dtype": torch.float32}
    sizes = {"codebooks": 2, "codebook_size": 8, "sample_rate": 16_000}
    choice = WeightsChoice("folder", str(weights)) if isinstance(weights, Path) else weights
    job = Job(source=None, weights=choice, alive=lambda note: None, **how)
    return real_decoder(job, Recipe(build=Tiny, run=run, small={"width": 2}, pretrained=TINY, **sizes))


@pytest.mark.parametrize("given", [".", "codec"])
def test_the_decoder_has_the_checkpoints_size_and_values(folder, given):
    table, length, direction = (
        load_file(folder / "codec/model.safetensors")[f"model.{name}"]
        for name in ("codes.weight", "wave.weight_g", "wave.weight_v")
    )
    expected = (length * torch.nn.functional.normalize(direction)) @ (table[3] + table[6])
    torch.testing.assert_close(decoder(folder / given).decode(torch.tensor([[[3], [6]]])).flatten(), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.wave.weight_g": None}, "original0 is missing"),
        ({"model.wave.bias": torch.ones(64)}, "wave.bias is not the decoder's"),
        ({"model.codes.weight": torch.ones(8, 4)}, r"has shape \[8, 4\], not \[8, 5\]"),
        ({"model.codes.weight": torch.ones(8, 5, dtype=torch.int8)}, "holds int8"),
    ],
)
def test_tensors_that_do_not_fit_are_an_error(folder, change, message):
    tensors = load_file(folder / "codec/model.safetensors") | change
    save_file({n: t.clone() for n, t in tensors.items() if t is not None}, folder / "other.safetensors")
    shutil.move(folder / "other.safetensors", folder / "codec/model.safetensors")
    with pytest.raises(SeamproofError, match=message):
        decoder(folder)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"width": 5}, "has no codec"), ({"codec": {"width": 5, "rate": 8000}}, "rate is 8000"), ({"codec": {}}, "build")],
)
def test_another_models_config_is_an_error(folder, config, message):
    (folder / "codec/config.json").write_text(json.dumps(config))
    with pytest.raises(SeamproofError, match=message):
        decoder(folder)


def test_a_decoder_that_reads_a_tensor_which_was_left_out_gives_no_verdict(folder):
    with pytest.raises(SeamproofError, match="not finite"):
        decoder(folder, lambda model, codes: model(codes) + model.encoder.bias).vet()


def test_a_pickle_is_never_opened(folder):
    (folder / "codec/model.safetensors").rename(folder / "codec/model.pth")
    with pytest.raises(SeamproofError, match="nothing is unpickled"):
        decoder(folder)


def test_with_no_known_repository_only_a_named_model_is_an_error():
    assert decoder(WeightsChoice("pretrained")).record["weights"] == "seeded"
    with pytest.raises(SeamproofError, match="no repository is known"):
        decoder(WeightsChoice("pretrained", named=True))
