"""Models that decode overlapping windows: right as released, and wrong with a mistake beside their codes."""

from seamproof.oracles.schedule import Request, Schedule
from support import Checkout, play

PROCESSORS = "model_executor/stage_input_processors"
TWO = Schedule((Request((9, 30)), Request((5, 2), voice=1, ending="after")), 2)


def verdicts(results):
    return {check: r.reason or sorted(" ".join(f.kinds) for f in r.findings) for check, r in results.items()}


def test_a_payload_that_the_stage_rejects_is_a_finding(tmp_path):
    copy = Checkout(tmp_path / "copy").append(
        f"{PROCESSORS}/audio8_tts.py",
        """
        _right = slow_ar_to_codec_decoder_async_chunk

        def slow_ar_to_codec_decoder_async_chunk(*arguments, **options):
            if (payload := _right(*arguments, **options)) and payload.codes.audio.ndim == 2:
                payload.codes.audio = payload.codes.audio.T.contiguous()
            return payload
        """,
    )
    released, changed = (
        play(target, {"audio8-tts/seams": [TWO]}, tmp_path) for target in ("vllm-omni==0.30.0", copy.root)
    )
    assert (verdicts(released), verdicts(changed)) == ({"audio8-tts/seams": []}, {"audio8-tts/seams": ["lost"]})
