"""The decoder checks on a checkout in which each model has been broken, repaired or changed past recognition."""

from seamproof.harness.engines.vllm_omni.checks import DECODERS as CHECKS
from support import kinds

MODELS = "model_executor/models"

EDITS = {
    # A fault inside the stage, on one kind of input.
    "higgs_audio_v3/higgs_audio_v3_code2wav.py": """
        _chunk = HiggsAudioV3Code2Wav.forward_chunk
        HiggsAudioV3Code2Wav.forward_chunk = lambda self, codes, right_holdback_size, **options: _chunk(
            self, codes, **options
        )
    """,
    # A fault inside the layers, which no tracer sees: the rows of a batch hear each other.
    "voxtral_tts/voxtral_tts_audio_tokenizer.py": """
        _layers = Transformer.forward
        Transformer.forward = lambda self, hidden: _layers(self, hidden + 1e-3 * hidden.mean(0))
    """,
    # A fault in the state: a slot is handed on as its last request left it.
    "moss_tts/audio_tokenizer.py": """
        MossAudioTokenizerModel.reset_decoder_state_slots = lambda self, slots: None
    """,
    # A fault that the codec's own eager stream shares: positions stop counting once the window is full.
    "moss_tts/audio_tokenizer_v2.py": """
        _rotate = MossAudioTokenizerRotaryEmbedding.forward
        MossAudioTokenizerRotaryEmbedding.forward = lambda self, q, k, offset, **options: _rotate(
            self, q, k, torch.where(offset > 32, 32, offset), **options
        )
    """,
    # A repair: every chunk takes the path that keeps its state, and no reference is padded.
    "qwen3_tts/tokenizer_12hz/modeling_qwen3_tts_tokenizer_v2.py": """
        Qwen3TTSTokenizerV2Decoder._decode_suffix_eager_batch = lambda *arguments, **options: None
        Qwen3TTSTokenizerV2Decoder._decode_icl_prefix_eager_batch = lambda *arguments, **options: None
    """,
    # Changes that say nothing about the audio.
    "mimo_audio/cuda_graph_decoder_wrapper.py": """
        CUDAGraphMiMoDecoderWrapper._capture = lambda *arguments, **options: 1 / 0
    """,
    "higgs_audio_v2/higgs_audio_v2_code2wav.py": """
        HiggsAudioV2Code2Wav.forward_chunk = lambda self, codes, **options: self.decode_codes(codes, fast=True)
    """,
    "fish_speech/fish_speech_dac_decoder.py": """
        FishSpeechDACDecoder._decode_codes = lambda self, codes, frames: self._other_codec(codes)
    """,
}


def test_faults_are_findings_and_unknown_changes_are_errors(checkout, run):
    for file, code in EDITS.items():
        checkout.append(f"{MODELS}/{file}", code)
    left_out = ("qwen3-tts/graph", "mimo-audio/crop")
    checks = [argument for check in CHECKS if check.id not in left_out for argument in ("-c", check.id)]
    options = ("--weights", "audio8-tts=pretrained", "--examples", 0, "--jobs", 1, "--device", "cpu", "--json")
    finished = run("check", checkout.root, *checks, *options)

    for method in ("trace", "bitwise"):
        assert kinds(finished.result(check="higgs-audio-v3/crop", method=method)) == {("padding",)}
    assert finished.result(check="voxtral-tts/crop", method="trace")["verdict"] == "pass"
    assert ("foreign",) in kinds(finished.result(check="voxtral-tts/crop", method="bitwise"))
    assert kinds(finished.result(path="chunks-v1")) == {("foreign",), ("wrong-value",)}
    assert ("wrong-value",) in kinds(finished.result(path="chunks-v2"))
    assert {result["verdict"] for result in finished.results(check="qwen3-tts/crop")} == {"pass"}

    errors = [
        ("went eager in silence", finished.results(check="mimo-audio/graph")),
        ("calls decode_codes in a way", finished.results(check="higgs-audio-v2/crop")),
        ("does not call its decoder", finished.results(check="fish-speech/crop")),
        ("no loader for pretrained weights", finished.results(check="audio8-tts/crop", method="bitwise")),
    ]
    for reason, results in errors:
        assert {(result["verdict"], reason in result["reason"]) for result in results} == {("error", True)}, reason


def test_moss_v2_passes_with_room_in_its_cache_and_states_the_dtype_that_it_chose(checkout, run):
    codec = f"{MODELS}/moss_tts/audio_tokenizer_v2.py"
    roomier = """
        _ring = RingKVCache.__init__
        RingKVCache.__init__ = lambda self, batch, heads, width, capacity, **options: _ring(
            self, batch, heads, width, 2 * capacity, **options
        )
    """
    options = ("-c", "moss-tts/graph", "-m", "bitwise", "--examples", 0, "--jobs", 1, "--device", "cpu", "--json")
    assert run("check", checkout.append(codec, roomier).root, *options).result(path="chunks-v2")["verdict"] == "pass"

    narrowing = """
        _layers = MossAudioTokenizerTransformer.forward
        MossAudioTokenizerTransformer.forward = torch.autocast("cpu", torch.bfloat16)(_layers)
    """
    narrow = run("check", checkout.append(codec, narrowing).root, *options).result(path="chunks-v2")
    assert narrow["verdict"] == "skip"
    assert "computes in bfloat16 on cpu" in narrow["reason"]
