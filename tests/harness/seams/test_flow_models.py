"""Models that sample: right as released or mended, and wrong with a mistake in a voice, a crop or their state."""

import pytest
import torch

from seamproof.harness.core.noise import same_noise
from seamproof.harness.errors import SeamproofError
from seamproof.oracles.likeness import unlike
from seamproof.oracles.schedule import Request, Schedule, Words
from seamproof.oracles.transcript import Chunk, Transcript
from support import Checkout, play

PROCESSORS, MODELS = "model_executor/stage_input_processors", "model_executor/models"
ONE, OTHER = Request((30, 4), reference=Words(3, voice=8)), Request((30, 4), voice=1, reference=Words(3, voice=9))
SHORT, LONG, TOGETHER = Schedule((Request((3, 4), reference=Words(2)),)), Schedule((ONE,)), Schedule((ONE, OTHER), 2)
AFTER_AN_ABORT = Schedule((Request((30,), ending="abort"), Request((5,), voice=1)))
LONG_PLAIN = Schedule((Request((50, 4)),))
NO_TAIL = "fade_in_out = (lambda fade: lambda new, old, window: fade(new, 0 * old, window))(fade_in_out)"
CASES = {
    "cosyvoice3/seams": [SHORT, TOGETHER],
    "glm-tts/seams": [LONG, Schedule((Request((4,)),))],
    "minicpmo-4-5/seams": [SHORT, Schedule((ONE, Request((33, 4), voice=1, reference=ONE.reference)), 2)],
    "step-audio2/seams": [AFTER_AN_ABORT, Schedule((Request((30, 4)),))],
}


def verdicts(target, scratch):
    results = play(target, CASES, scratch)
    return {c.partition("/")[0]: r.reason or sorted(" ".join(f.kinds) for f in r.findings) for c, r in results.items()}


def test_the_release_has_only_its_known_faults(tmp_path):
    expected = {"cosyvoice3": [], "glm-tts": ["lost"], "minicpmo-4-5": [], "step-audio2": ["foreign state-left"]}
    assert verdicts("vllm-omni==0.30.0", tmp_path) == expected


def test_mistakes_are_found_and_a_mended_stage_passes(tmp_path):
    copy = Checkout(tmp_path / "copy")
    # A speaker that is lost, and one vocoder state for every request.
    copy.append(
        f"{PROCESSORS}/cosyvoice3.py",
        """
        _right = talker2code2wav_async_chunk

        def talker2code2wav_async_chunk(transfer_manager, multimodal_output, request, is_finished=False):
            if payload := _right(transfer_manager, multimodal_output, request, is_finished):
                payload.meta.req_id = ["shared"]
                if payload.embed and len(payload.codes.audio) < 10:
                    payload.embed.embedding = torch.ones_like(payload.embed.embedding)
            return payload
        """,
    )
    # A crop that is as wrong alone as in company, at the right length.
    copy.append(
        f"{MODELS}/glm_tts/glm_tts_dit_wrapper.py",
        """
        _right = mel_to_audio

        def mel_to_audio(vocoder, mel):
            return _right(vocoder, mel.roll(1, 1))
        """,
    )
    copy.append(
        f"{MODELS}/step_audio2/step_audio2_token2wav.py",
        "StepAudio2Token2WavForConditionalGeneration.on_requests_finished = lambda s, ids: s._stream_states.clear()",
    )
    # A recording that is never sent.
    copy.append(f"{PROCESSORS}/minicpmo_4_5_omni.py", "_request_intermediate_section = lambda request, section: {}")
    found = verdicts(copy.root, tmp_path)
    assert found == {
        "cosyvoice3": ["foreign", "wrong-value"],
        "glm-tts": ["lost", "shifted"],
        "minicpmo-4-5": ["wrong-context", "wrong-value"],
        "step-audio2": [],
    }


def test_noise_depends_on_position_alone():
    with same_noise():
        alone, padded, in_place = torch.randn(1, 80, 30), torch.randn((3, 80, 50)), torch.empty(1, 80, 30).normal_()
        uniform = torch.rand_like(padded)
    assert torch.equal(padded[2, :, :30], alone[0])
    assert torch.equal(in_place, alone)
    assert abs(alone.std() - 1) < 0.1
    assert abs(uniform.mean() - 0.5) < 0.05
    assert not torch.equal(torch.randn(1, 80, 30), alone)


def test_noise_that_cannot_be_repeated_is_an_error():
    with pytest.raises(SeamproofError, match="cannot repeat"), same_noise():
        torch.empty(4).exponential_()


@pytest.mark.parametrize(("second", "kinds"), [("own", None), ("decoy", ("wrong-value",)), ("late", ("shifted",))])
def test_a_chunk_must_be_nearest_to_its_own_decode(second, kinds):
    own, other, noise = torch.randn(3, 800, generator=torch.Generator().manual_seed(0))
    takes = {"own": own, "decoy": own + other, "late": own.roll(3)}
    chunks = [Chunk(0, (own + noise / 2)[:400]), Chunk(1, (takes[second] + noise / 2)[400:])]
    found = unlike(Transcript(Schedule((Request((4, 4)),)), [chunks]), 0, own, {"a decoy": takes["decoy"]}, 100, 24_000)
    assert (found and found.kinds) == kinds


def test_samples_that_the_vocoder_did_not_make_are_a_finding(checkout, tmp_path):
    checkout.append(
        f"{MODELS}/cosyvoice3/cosyvoice3_code2wav.py",
        """
        def _muted(*arguments, _right=CosyVoice3Code2Wav._stream_hift_from_feat, **options):
            audio, state = _right(*arguments, **options)
            audio[..., -480:] *= state is None
            return audio, state

        CosyVoice3Code2Wav._stream_hift_from_feat = _muted
        """,
    )
    checkout.append(f"{MODELS}/step_audio2/step_audio2_token2wav.py", NO_TAIL)
    results = play(checkout.root, {f"{model}/seams": [LONG_PLAIN] for model in ("cosyvoice3", "step-audio2")}, tmp_path)
    for result in results.values():
        (finding,) = result.findings
        assert (finding.kinds, "the vocoder did not make" in finding.summary) == (["wrong-value"], True)
