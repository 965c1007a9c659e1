"""The Higgs Audio v3 checks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product
from typing import Final

from ......oracles.frames import Frame
from ......oracles.impact import SILENT
from ......oracles.mismatch import Mismatch
from ......oracles.tail import Step, chunks_of, heading, judge_tail
from ......oracles.tail_cases import CODEBOOKS, MAX_FRAMES, STREAMING, Entry, Streaming, TailCase, Utterance
from ......sweeps.grids import ending, tail_endings, tail_grid
from ......sweeps.simplify import simpler_tails
from .....core.blame import raised
from .....core.crops.trace import TRACER_SETUP
from .....core.sweep import Job, Recorder, Sweep
from .....loading.source import Source
from ...codecs.higgs import CODEC
from ..deploy import Deploy, Unstated, read_deploys, shipped_by
from .calls import Delivery, Malformed, Producer

AXES = ("complete frames", "frames after them")
DEPLOYS = "higgs_multimodal_qwen3.*"

_INITIAL = "initial_codec_chunk_frames"
_TALKER_TAILS = ("none", "one", "two")
_FINISHES: Final = ("with-last-row", "after-last-row")

Inspect = Callable[[TailCase, int, Sequence[Step], list[Mismatch]], list[Mismatch]]


def _settings(deploy: Deploy) -> Streaming:
    names = ("codec_chunk_frames", "codec_left_context_frames", "codec_right_holdback_frames")
    chunk, left, held = map(deploy.number, names)
    return Streaming(chunk, left, held, deploy.number(_INITIAL) if _INITIAL in deploy.settings else 0)


def _makes(deploy: Deploy, case: TailCase) -> bool:
    """The talker ends in one of a few ways, and the deploy file fixes the entry point and the chunk settings."""
    spoken = all(
        any(utterance == ending(len(speech.real), tail) for tail in _TALKER_TAILS)
        for utterance, speech in zip(case.utterances, case.speeches, strict=True)
    )
    if not spoken or deploy.async_chunk != (case.streaming is not None):
        return False
    if (asked := case.streaming) is None:
        return True
    return _settings(deploy) == Streaming(
        asked.chunk_frames, asked.left_frames, asked.holdback_frames, asked.initial_frames
    )


def _deployed_cases(source: Source) -> Iterator[TailCase]:
    """Each ending at each place in the first chunks. Without these, a finding's reach would depend on the draw."""
    deployed = []
    for deploy in read_deploys(source, DEPLOYS):
        with suppress(Unstated):
            deployed.append(_settings(deploy))
    for settings, tail, finish in product(dict.fromkeys(deployed), _TALKER_TAILS, _FINISHES):
        for frames in range(settings.initial_frames + settings.chunk_frames + settings.holdback_frames + 2):
            yield TailCase("chunk", (ending(frames, tail),), replace(settings, finish=finish))


def _long_cases(source: Source, entries: Sequence[Entry]) -> Iterator[TailCase]:
    """An utterance of as many rows as the deploy files let the talker make, through each entry point."""
    steps = max(filter(None, (deploy.stage(0).max_steps for deploy in read_deploys(source, DEPLOYS))), default=2048)
    spoken = (ending(min(steps, MAX_FRAMES) - CODEBOOKS - 1, "two"),)
    return (TailCase(entry, spoken, Streaming(initial_frames=1) if entry in STREAMING else None) for entry in entries)


def _swap_first_frames(delivery: Delivery) -> None:
    """The planted fault of the control. It keeps every length."""
    step = delivery.steps[0][-1]
    first, second, *rest = step.chunks[-1].new
    delivery.steps[0][-1] = replace(step, chunks=(replace(step.chunks[-1], new=(second, first, *rest)),))


def judge(
    producer: Producer,
    case: TailCase,
    *,
    inspect: Inspect | None = None,
    plant: Callable[[Delivery], None] | None = None,
) -> list[Mismatch]:
    """Run a case. `inspect` may add to what the frame oracle found for a request."""
    lines = heading(case, 0)
    try:
        delivery = producer.deliver(case)
        one_by_one = producer.deliver(replace(case, entry="chunk")) if case.entry == "chunk-batch" else delivery
    except Malformed as problem:
        return [Mismatch((problem.kind,), str(problem), lines, observed=problem.kind)]
    except Exception as error:
        return [raised(error, lines)]
    if plant:
        plant(delivery)
    found = []
    for voice, steps in enumerate(delivery.steps):
        mismatches = [
            replace(each, impact=each.impact.timed(CODEC.hop_samples, CODEC.sample_rate))
            for each in judge_tail(case, voice, steps)
        ]
        found += inspect(case, voice, steps, mismatches) if inspect else mismatches
        if chunks_of(steps) != chunks_of(one_by_one.steps[voice]):
            summary = "the batch entry point and the single one give different chunks"
            found.append(Mismatch(("wrong-value",), summary, heading(case, voice), observed=voice))
    if delivery.state_left:
        summary = f"a finished request is still in {', '.join(delivery.state_left)}"
        found.append(Mismatch(("state-left",), summary, lines, observed=delivery.state_left, impact=SILENT))
    return found


def _delivered(producer: Producer, case: TailCase) -> list[Frame] | None:
    """The first request's frames, as a test that knows no more than to join the chunks would see them."""
    try:
        return [frame for chunk in chunks_of(producer.deliver(case).steps[0]) for frame in chunk.new]
    except Exception:
        return None


def _usual_checks(producer: Producer) -> dict[str, Callable[[TailCase], bool]]:
    def on_length(case: TailCase) -> bool:
        frames = _delivered(producer, case)
        return frames is None or len(frames) != len(case.speeches[0].real)

    def against_singleton(case: TailCase) -> bool:
        frames = _delivered(producer, replace(case, utterances=(*case.utterances, Utterance(9))))
        return frames is None or frames != _delivered(producer, case)

    return {"length": on_length, "singleton": against_singleton}


def _simpler_in_silence(producer: Producer, case: TailCase) -> Iterator[TailCase]:
    """A fault in the frames shrinks without the codec, which then has to decode only the case that is left."""
    from ......sweeps.search import descend

    def shows(kinds: object, candidate: TailCase) -> bool:
        return any(mismatch.kinds == kinds for mismatch in judge(producer, candidate))

    if not (ways := dict.fromkeys(mismatch.kinds for mismatch in judge(producer, case))):
        yield from simpler_tails(case)
    for kinds in ways:
        yield descend(case, simpler_tails, partial(shows, kinds), budget=200)


def tail(job: Job) -> Sweep[TailCase]:
    producer = Producer(job.source)
    entries = producer.entries
    control_case = TailCase("prompt", (Utterance(3),))
    sweep = Sweep(
        case_type=TailCase,
        judge=partial(judge, producer),
        control=partial(judge, producer, control_case, plant=_swap_first_frames),
        axes=AXES,
        named=tail_endings(entries, 144, Streaming(initial_frames=1)),
        shrink_budget=60 if job.profile == "quick" else 400,
        simpler=simpler_tails,
        shipped=shipped_by(job.source, DEPLOYS, _makes),
        setup={**TRACER_SETUP, "graphs": "none", "entry_points": ", ".join(entries)},
    )
    if job.method == "grid":

        def exhaust(part: int, parts: int, recorder: Recorder[TailCase]) -> None:
            for case in islice(tail_grid(entries), part, None, parts):
                recorder.record(case, sweep.judge(case))

        return replace(sweep, exhaust=exhaust)

    from ......sweeps.tail import pinned_cases, tail_cases

    cases = partial(tail_cases, entries=entries, max_rows_per_step=producer.max_rows_per_step)
    if job.method == "trace":
        return replace(
            sweep,
            pinned=partial(pinned_cases, entries),
            also=lambda: chain(_deployed_cases(job.source), _long_cases(job.source, entries)),
            strategy=cases(),
            usual_checks=_usual_checks(producer),
        )

    from .codec import Listener

    listener = Listener(job)
    frames = {"quick": 4, "ci": 12}.get(job.profile, 144)
    named = tail_endings(entries[:2], frames, Streaming(initial_frames=1))
    return replace(
        sweep,
        judge=partial(judge, producer, inspect=listener.inspect),
        control=partial(judge, producer, control_case, inspect=partial(listener.inspect, planted=True)),
        named=named,
        strategy=cases(max_frames=min(frames, 40), max_requests=1),
        simpler=partial(_simpler_in_silence, producer),
        shrink_budget=1 if job.profile == "quick" else 10,
        costly=job.profile == "quick",
        measure=lambda: listener.measurements(next(iter(named.values()))),
        setup={**sweep.setup, **listener.setup},
        counters=listener.counters,
    )
