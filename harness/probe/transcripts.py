"""What Whisper hears in each take. This is information: a transcript survives most of the faults that matter."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...oracles.takes import full_scale
from ...reports.model import Measurement
from ..audio.files import open_recording
from ..errors import SeamproofError, describe
from .takes import Take

# Han, kana, Thai, Lao, Burmese and Khmer put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
_INSTALL = "transcripts need the transcripts extra; install seamproof with [transcripts]"


def normalised(text: str) -> str:
    """Lower case, without punctuation or bracketed asides."""
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer

    return " ".join(_UNSPACED.sub(r" \1 ", BasicTextNormalizer()(text)).split())


def score(take: Take, said: str, heard: str) -> None:
    """With no words to hold the transcript against, there is no score."""
    import jiwer

    take.transcript = heard.strip()
    if wanted := normalised(said):
        take.transcript_matches = normalised(heard) == wanted
        take.word_error_rate = float(jiwer.wer(wanted, normalised(heard)))


class Whisper:
    def __init__(self, model: str) -> None:
        try:
            import jiwer  # noqa: F401
            import soxr
        except ImportError:
            raise SeamproofError(_INSTALL) from None
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._resample = soxr.resample
        try:
            self._processor: Any = transformers.WhisperProcessor.from_pretrained(model)
            self._model, loaded = transformers.WhisperForConditionalGeneration.from_pretrained(
                model, use_safetensors=True, dtype="float32", output_loading_info=True
            )
        except Exception as error:
            raise SeamproofError(f"--transcribe needs a Whisper model's name or folder: {describe(error)}") from None
        if loaded["missing_keys"]:
            raise SeamproofError("--transcribe names a model that is not Whisper; try openai/whisper-small")

    def hear(self, file: Path) -> str:
        extractor = self._processor.feature_extractor
        with open_recording(file) as recording:
            mono = full_scale(recording[:]).mean(axis=1)
            audio = self._resample(mono, recording.encoding.sample_rate, extractor.sampling_rate)
        # Whisper's window is 30 s. It goes through longer audio by its own timestamps.
        long = len(audio) > extractor.n_samples
        inputs = extractor(
            audio,
            sampling_rate=extractor.sampling_rate,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if long else "max_length",
        )
        tokens = self._model.generate(**inputs, return_timestamps=long)
        return str(self._processor.batch_decode(tokens, skip_special_tokens=True)[0])


def transcript_measurements(takes: Sequence[Take]) -> Iterator[Measurement]:
    if heard := [take for take in takes if take.transcript is not None]:
        matching = sum(bool(take.transcript_matches) for take in heard)
        yield Measurement("transcripts that match once normalised", matching, f"of {len(heard)}")
        yield from (Measurement(f"word error rate ({take.name})", take.word_error_rate) for take in heard)
