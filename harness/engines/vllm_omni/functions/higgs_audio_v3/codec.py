"""The `bitwise` method for Higgs Audio v3: the producer's payloads, through the target's real codec."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import torch

from ......fixtures.codes import utterance
from ......fixtures.higgs_codec import HiggsCodec
from ......fixtures.seeded import seed_weights
from ......oracles.bits import bit_difference, impact_in_place, tail_rms, with_snr
from ......oracles.frames import Chunk, Frame
from ......oracles.mismatch import Audio, Mismatch
from ......oracles.tail import Step, chunks_of, heading, right_windows
from ......oracles.tail_cases import CODEBOOKS, REAL_CODES, TailCase
from ......reports.model import Measurement, Scalar
from .....core.blame import raised, setting_up
from .....core.building import load_module, shared_by_checks
from .....core.crops.driver import drop_first_sample
from .....core.sweep import Job
from .....loading.source import member, require_signature
from .....weights.decoder import Decoder, cast_parameters, state_hash
from .....weights.pretrained import HIGGS_AUDIO_V3
from ..higgs_audio import with_own_config
from ..names import COUNTS, INFORMATION, require_keywords
from ..stages import stage_keywords
from .calls import FOLDER

SAMPLE_RATE = 24_000


def _codes(voice: int) -> torch.Tensor:
    return utterance(voice, CODEBOOKS, REAL_CODES)


@cache
def _seeded() -> Mapping[str, torch.Tensor]:
    codec = HiggsCodec()
    return seed_weights(codec, lambda: codec(_codes(0)[None, :, :4]))


def _state(job: Job) -> tuple[Mapping[str, torch.Tensor], dict[str, Scalar]]:
    if job.weights.kind == "seeded":
        parameters = sum(tensor.numel() for tensor in _seeded().values())
        return _seeded(), {"weights": "seeded", "weights_sha256": state_hash(_seeded()), "parameters": parameters}
    codec, record = load_module(job, HIGGS_AUDIO_V3, lambda settings: HiggsCodec())
    return codec.state_dict(), record


@shared_by_checks
def _codec(job: Job) -> Decoder:
    stage_class = job.source.registered(f"{FOLDER}.higgs_audio_v3_code2wav", "HiggsAudioV3Code2Wav")
    require_keywords(job.source, stage_class, INFORMATION, COUNTS)
    require_signature(member(stage_class, "load_weights"), "self", "weights", device=None)
    require_signature(member(stage_class, "decode_codes"), "self", "codes")
    require_signature(stage_class.forward, "self", input_ids=None, **stage_keywords(None, []))
    state, record = _state(job)
    named = ((HIGGS_AUDIO_V3.prefix + name, tensor) for name, tensor in state.items())
    with setting_up("the target's codec does not load"):
        stage = with_own_config(stage_class)
        stage.load_weights(named, device=job.device)
    cast_parameters(stage.eval(), job.dtype)
    return Decoder(
        decode=stage.decode_codes,
        codes=_codes,
        sample_rate=SAMPLE_RATE,
        device=job.device,
        record=record,
        module=stage,
        trial_frames=6,
    )


class Listener:
    """Hears a request twice: as the target plays its payloads, and as an independent decode of the right frames.

    The codec is not causal, so a stream differs from a whole decode even when it is right. But no window is padded,
    so each one, decoded again from the right frames, must match bit for bit.
    """

    def __init__(self, job: Job) -> None:
        self._decoder, self._job = _codec(job), job
        self.setup = self._decoder.vet()
        self.counters: Counter[str] = Counter()
        self._decode = lru_cache(maxsize=64)(self._decode_window)
        self._heard: dict[TailCase, list[Measurement]] = {}

    def _tensor(self, window: Sequence[Frame]) -> torch.Tensor:
        self._job.alive("")
        return torch.tensor(window, device=self._job.device).T.contiguous()

    def _decode_window(self, window: tuple[Frame, ...]) -> torch.Tensor:
        return self._decoder.decode(self._tensor(window)[None]).reshape(-1).float().cpu()

    def _expected(self, chunk: Chunk) -> torch.Tensor:
        owed = self._decoder.geometry.owed(len(chunk.left) + len(chunk.new), len(chunk.left))
        return self._decode(chunk.window)[owed.start : owed.stop]

    def _played(self, chunk: Chunk) -> torch.Tensor:
        ids = self._tensor(chunk.window).reshape(-1)
        meta = {"left_context_size": len(chunk.left), "right_holdback_size": len(chunk.right)}
        stage: Any = self._decoder.module
        output = stage.forward(input_ids=ids, **stage_keywords([{"meta": meta}], [len(ids)]))
        return torch.as_tensor(output.multimodal_outputs["model_outputs"][0]).reshape(-1).cpu()

    @torch.inference_mode()
    def inspect(
        self, case: TailCase, voice: int, steps: Sequence[Step], found: list[Mismatch], *, planted: bool = False
    ) -> list[Mismatch]:
        chunks, lines = chunks_of(steps), heading(case, voice)
        try:
            played = [self._played(chunk) for chunk in chunks if chunk.window]
        except Exception as error:
            return [*found, raised(error, lines)]
        windows = right_windows(case.speeches[voice], case.streaming, chunks)
        actual = torch.cat([torch.zeros(0), *(drop_first_sample(played) if planted else played)])
        expected = torch.cat([torch.zeros(0), *map(self._expected, windows)])
        self.counters["bitwise_comparisons"] += 1
        figures = list(self._figures(actual, expected))
        self._heard[case] = figures
        if not (difference := bit_difference(actual, expected)):
            return found
        frames, right_frames, rms, right_rms, change = (figure.value for figure in figures)
        detail = (
            f"audio     {frames:g} decoder frames, expected {right_frames:g}",
            f"last 20 ms at RMS {rms:.3g}, expected {right_rms:.3g}"
            + ("" if change is None else f" ({change:+.1f} dB)"),
        )
        evidence = Audio(SAMPLE_RATE, {"expected": expected, "actual": actual})
        found = found or [Mismatch(("wrong-value",), f"right frames, wrong audio: {difference}", lines, observed=voice)]
        if any(each.impact.effect == "audio" for each in found):
            impacts = [with_snr(each.impact, actual, expected, SAMPLE_RATE) for each in found]
        else:
            # The frames are right, so all of the difference comes from their context or from the stage.
            measured = impact_in_place(actual, expected, SAMPLE_RATE)
            impacts = [each.impact if each.impact.effect == "none" else measured for each in found]
        return [
            replace(each, detail=each.detail + detail, audio=evidence, impact=impact)
            for each, impact in zip(found, impacts, strict=True)
        ]

    def _figures(self, actual: torch.Tensor, expected: torch.Tensor) -> Iterator[Measurement]:
        hop = self._decoder.geometry.hop_samples
        rms, right_rms = tail_rms(actual.nan_to_num(), SAMPLE_RATE), tail_rms(expected, SAMPLE_RATE)
        yield Measurement("decoder frames", len(actual) / hop)
        yield Measurement("decoder frames of the right codes", len(expected) / hop)
        yield Measurement("last 20 ms", rms, "RMS")
        yield Measurement("last 20 ms of the right codes", right_rms, "RMS")
        yield Measurement("change", round(20 * math.log10(rms / right_rms), 2) if rms and right_rms else None, "dB")

    def measurements(self, case: TailCase) -> list[Measurement]:
        return self._heard.get(case, [])
