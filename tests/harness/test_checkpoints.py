import json
import shutil
import threading
import time
from itertools import pairwise

import huggingface_hub.constants
import numpy as np
import pytest
import torch
from filelock import FileLock
from hub_server import COMMIT, serving
from safetensors.torch import load_file, save_file

from seamproof.fixtures.piper_vocoder import Vocoder
from seamproof.fixtures.seeded import seed_weights
from seamproof.harness.engines.vllm_omni.functions.higgs_audio_v3 import codec as higgs
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni import decoders as qwen
from seamproof.harness.errors import SeamproofError
from seamproof.harness.weights import piper
from seamproof.harness.weights.checkpoints import load_checkpoint
from seamproof.harness.weights.choice import WeightsChoice, weights_for
from seamproof.harness.weights.decoder import state_hash
from seamproof.harness.weights.hub import Repository
from seamproof.harness.weights.pretrained import HIGGS_AUDIO_V3, QWEN3_OMNI, Pretrained
from support import CROP, TAIL

SHARD = "model-00015-of-00015.safetensors"


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(shape[0])).bfloat16()


def write_qwen(folder, decoder, settings=None):
    """The real layout: an index, and the decoder in the last shard beside the end of the talker."""
    tensors = {f"code2wav.{name}": tensor for name, tensor in decoder.items()}
    save_file({**tensors, "talker.tail": noise(1_000_000)}, folder / SHARD)
    files = {**dict.fromkeys([*tensors, "talker.tail"], SHARD), "thinker.head": "model-00001-of-00015.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps({"code2wav_config": settings or {}}))


def write_higgs(folder, decoder):
    """The real layout: one file, with the codec's encoders and statistics among the tensors that are wanted."""
    unused = {
        "acoustic_encoder.w": noise(500_000),
        "fc1.weight": noise(9),
        "quantizer.quantizers.0.codebook.embed_avg": noise(99),
    }
    tensors = {HIGGS_AUDIO_V3.prefix + name: tensor for name, tensor in (decoder | unused).items()}
    save_file({**tensors, "body.layers.0.weight": noise(1_000_000)}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")


DECODER = {
    "fc2.weight": noise(200, 500),
    "acoustic_decoder.w": noise(100_000),
    "quantizer.quantizers.0.codebook.embed": noise(8),
}
DECODER_BYTES = 400_016


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    with serving(tmp_path / "hub") as server:
        monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path / "cache"))
        template = huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE
        template = template.replace(huggingface_hub.constants.ENDPOINT, server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "standard"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "standard"))
        write_qwen(server.folder, DECODER)
        yield server


def fetch(layout=QWEN3_OMNI, spec="ours/model", note=lambda note: None):
    return load_checkpoint(weights_for("model", [spec], "quick"), layout, note)


def fetch_whole(note=lambda note: None):
    return list(map(Repository("ours/model", "main", note).fetch, ["config.json", SHARD]))


def longest_silence(fetcher):
    """What a worker's time limit is held against."""
    times = [time.monotonic()]
    fetcher(note=lambda note: times.append(time.monotonic()))
    return max(later - earlier for earlier, later in pairwise([*times, time.monotonic()]))


@pytest.mark.parametrize("layout", [QWEN3_OMNI, HIGGS_AUDIO_V3], ids=["qwen", "higgs"])
def test_little_more_than_the_decoder_is_moved_and_only_once(hub, layout):
    if layout is HIGGS_AUDIO_V3:
        (hub.folder / "model.safetensors.index.json").unlink()
        write_higgs(hub.folder, DECODER)
    checkpoint = fetch(layout)
    assert state_hash(checkpoint.tensors) == state_hash(DECODER) == state_hash(fetch(layout, str(hub.folder)).tensors)
    assert checkpoint.record == {"weights": "pretrained", "weights_source": "ours/model", "weights_revision": COMMIT}
    fetch(layout)
    assert DECODER_BYTES < hub.sent < 1.01 * DECODER_BYTES


@pytest.mark.parametrize("prefix", ["code2wav.", ""], ids=["by-range", "whole"])
def test_shards_in_a_subfolder(hub, prefix):
    (hub.folder / "codec").mkdir()
    for file in list(hub.folder.glob("*.*")):
        file.rename(hub.folder / "codec" / file.name)
    save_file({"thinker.head": noise(2)}, hub.folder / "codec/model-00001-of-00015.safetensors")
    tensors = fetch(Pretrained(repository=None, subfolder="codec", prefix=prefix)).tensors
    assert len(tensors) == len(DECODER) + 2 * (not prefix)


def test_pretrained_means_the_pinned_revision(hub):
    fetch(spec="pretrained")
    assert hub.revisions == {QWEN3_OMNI.revision}


@pytest.mark.parametrize("quirk", [{"cut_after": 70_000}, {"ignores_ranges": True}])
def test_an_unreliable_server(hub, quirk):
    vars(hub).update(quirk)
    assert state_hash(fetch().tensors) == state_hash(DECODER)


def test_an_interrupted_download_goes_on_where_it_stopped(hub):
    hub.dies_after = 300_000
    with pytest.raises(SeamproofError, match="run again to go on"):
        fetch()
    hub.dies_after = 1 << 60
    assert state_hash(fetch().tensors) == state_hash(DECODER)
    assert hub.sent < 1.02 * DECODER_BYTES


def test_offline_mode_uses_the_cache_or_says_that_it_cannot(hub, monkeypatch):
    fetch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch().record["weights_revision"] == COMMIT
    with pytest.raises(SeamproofError, match="HF_HUB_OFFLINE"):
        fetch(spec="ours/other")


@pytest.mark.parametrize("layout", [QWEN3_OMNI, HIGGS_AUDIO_V3], ids=["qwen", "higgs"])
def test_a_checkpoint_in_the_standard_cache_serves_offline(hub, layout, monkeypatch):
    names = ["config.json", "model.safetensors.index.json", SHARD]
    if layout is HIGGS_AUDIO_V3:
        write_higgs(hub.folder, DECODER)
        names = ["config.json", "model.safetensors"]
    for name in names:
        huggingface_hub.hf_hub_download("ours/model", name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert state_hash(fetch(layout).tensors) == state_hash(DECODER)


@pytest.mark.parametrize("fetcher", [fetch, fetch_whole])
def test_retry_after_is_waited_out_and_is_no_hang(hub, fetcher):
    hub.retry_after, started = 2, time.monotonic()
    assert longest_silence(fetcher) < 2 < time.monotonic() - started


def test_a_slow_download_shows_progress_and_a_stalled_one_none(hub, tmp_path):
    hub.pause_seconds = 0.1
    assert longest_silence(fetch_whole) < 1.5
    shutil.rmtree(tmp_path / "standard")
    hub.pause_seconds = 1.5
    (hub.folder / SHARD).write_bytes(bytes(100_001))
    assert longest_silence(fetch_whole) > 1


def test_the_download_timeout_ends_a_stalled_range(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    hub.ignores_ranges, hub.pause_seconds = True, 2
    with pytest.raises(SeamproofError, match="ReadTimeout"):
        fetch()


def test_whole_files_fail_in_one_line(hub, tmp_path, monkeypatch):
    def error(name=SHARD):
        with pytest.raises(SeamproofError, match=r"^[^\n]+; [^\n]+$") as caught:
            Repository("ours/model", "main", print).fetch(name)
        assert hub.url not in str(caught.value)
        return str(caught.value)

    assert "no absent.json in ours/model@main (404)" in error("absent.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub.folder / SHARD))
    assert "set HF_HUB_CACHE" in error()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in error()


def test_a_checkpoint_of_another_model_is_named(hub):
    (hub.folder / SHARD).rename(hub.folder / "model.safetensors")
    (hub.folder / "model.safetensors.index.json").unlink()
    with pytest.raises(SeamproofError, match="ours/model has no tensors under"):
        fetch(HIGGS_AUDIO_V3)


def test_waiting_for_another_download_is_no_hang(hub, tmp_path):
    def download():
        with FileLock(tmp_path / "cache/weights/ours--model/lock"):
            held.set()
            time.sleep(3)

    held, started = threading.Event(), time.monotonic()
    threading.Thread(target=download).start()
    held.wait()
    assert longest_silence(fetch) < 2 < time.monotonic() - started


def test_a_token_is_sent(hub, monkeypatch):
    hub.token = "hf_made_up_for_this_test"
    with pytest.raises(SeamproofError, match=r"\(401\).*HF_TOKEN"):
        fetch()
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert fetch().tensors.keys() == DECODER.keys()


def test_a_cached_file_that_was_changed_is_fetched_again(hub, tmp_path):
    fetch()
    (file,) = (tmp_path / "cache").rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-2] + b"\0\0")
    assert state_hash(fetch().tensors) == state_hash(DECODER)


@pytest.mark.parametrize("from_folder", [False, True], ids=["hub", "folder"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (None, "404|lacks"),
        (lambda data: data[:-10], "not a sound safetensors file"),
        (lambda data: data[:3], "not a sound safetensors file"),
        (lambda data: data.replace(b"[200,500]", b"[200,501]"), "not a sound safetensors file"),
        (lambda data: b"<html>" + data, "not a sound safetensors file"),
        (lambda data: data[:20] + b"\0" + data[21:], "not a sound safetensors file"),
        (lambda data: data[:9000] + b"\xff" * 8 + data[9008:], "not finite"),
    ],
)
def test_a_missing_or_corrupt_file(hub, spoil, message, from_folder):
    file = hub.folder / SHARD
    file.write_bytes(spoil(file.read_bytes())) if spoil else file.unlink()
    with pytest.raises(SeamproofError, match=message):
        fetch(spec=str(hub.folder) if from_folder else "ours/model")


def test_a_sweep_runs_on_a_checkpoint_with_its_own_config(hub, run, tmp_path):
    from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import Qwen3OmniMoeCode2Wav

    settings = {**qwen.SMALL, "upsample_rates": [4, 3], "upsampling_ratios": [2, 2], "codebook_dim": 512}
    model = Qwen3OmniMoeCode2Wav(qwen.transformers_config(**settings))
    state = {k: v.bfloat16() for k, v in seed_weights(model, lambda: model(torch.arange(128).view(1, 16, 8))).items()}
    write_qwen(hub.folder, state, settings)
    incomplete = tmp_path / "incomplete"
    incomplete.mkdir()
    write_higgs(incomplete, {"fc2.weight": noise(2)})
    weights = ("--weights", "ours/model", "--weights", f"higgs-audio-v3={incomplete}")
    options = ("-c", CROP, "-c", TAIL, "-m", "bitwise", "--jobs", 1, "--json")
    done = run("check", "vllm-omni==0.30.0", *options, *weights, env={"HF_ENDPOINT": hub.url})
    result = done.result(path="eager")
    assert result["verdict"] == "pass"
    stated = {"weights": "pretrained", "weights_sha256": state_hash(state), "hop_samples": 48}
    assert stated.items() <= result["setup"].items()
    assert (done.status, done.result(check=TAIL)["verdict"]) == (2, "error")
    assert "is missing" in done.result(check=TAIL)["reason"]
    assert str(incomplete) not in done.out


def test_the_higgs_codec_runs_from_a_checkpoint(run, tmp_path):
    write_higgs(tmp_path, {name: tensor.bfloat16() for name, tensor in higgs._seeded().items()})
    done = run(
        "check", "reference", "-c", TAIL, "-m", "bitwise", "--weights", ".", "--examples", 0, "--jobs", 1, "--json"
    )
    assert (done.result()["verdict"], done.result()["setup"]["weights"]) == ("pass", "folder")


def test_ranged_reads_of_a_real_repository_equal_the_full_download(tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMPROOF_CACHE", str(tmp_path))
    prefix = "model.encoder.layers.1."
    ranged = fetch(Pretrained(repository="openai/whisper-tiny", prefix=prefix), "pretrained").tensors
    whole = load_file(huggingface_hub.hf_hub_download("openai/whisper-tiny", "model.safetensors"))
    assert state_hash(ranged) == state_hash(
        {k.removeprefix(prefix): v for k, v in whole.items() if k.startswith(prefix)}
    )


def test_our_piper_vocoder_is_the_voices_own():
    files = piper.voice_files(WeightsChoice("repository", "rhasspy/piper-voices"), lambda note: None)
    weights, latents, audio, _ = piper.read_voice(*files[:2])
    vocoder = Vocoder()
    vocoder.load_state_dict(weights)
    with torch.no_grad():
        assert np.abs(vocoder(latents.T[None]).numpy().ravel() - audio.ravel()).max() < 1e-4 * np.abs(audio).max()


def test_red_and_green_with_pretrained_piper_weights(run):
    targets = ("vllm-omni==0.28.0", "vllm-omni==0.30.0")
    eager = ("-c", CROP, "-m", "bitwise", "--shard", "1/2")
    done = run("compare", *targets, *eager, "--weights", "piper", "--examples", 3, "--jobs", 1, "--json")
    assert [each["verdict"] for each in (*done.document["earlier"][0]["results"], done.result())] == ["fail", "pass"]
    assert {"weights": "pretrained", "trim_samples": 11 * 256, "causal": True}.items() <= done.result()["setup"].items()


@pytest.mark.checkpoints
@pytest.mark.parametrize("check", [CROP, TAIL])
def test_the_real_checkpoints(run, check):
    done = run(
        "check", "reference", "-c", check, "-m", "bitwise", "--weights", "pretrained", "--timeout", 900, "--json"
    )
    assert {(result["verdict"], result["setup"].get("weights")) for result in done.results()} == {
        ("pass", "pretrained")
    }
