"""Qwen3-Omni's short requests beside 50 frames, each against its own decode alone, in every kind of arithmetic.

This prints one table for one target. On a GPU its first two rows are the TF32 control. Each row is
printed as it ends, so a time limit keeps those.
"""

import argparse
import math
from contextlib import ExitStack
from itertools import islice

import torch

from seamproof.fixtures.named import mixed_batches
from seamproof.harness.arithmetic.mode import shape_free
from seamproof.harness.arithmetic.unseen import nothing_unseen
from seamproof.harness.core.crops.driver import Driver
from seamproof.harness.core.sweep import Job
from seamproof.harness.devices import choose_device, repeatable
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni.calls import GEOMETRY, Qwen3Omni
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni.crops import qwen_subject
from seamproof.harness.engines.vllm_omni.functions.qwen3_omni.decoders import decoder_for
from seamproof.harness.graphs import capture as graphs
from seamproof.harness.loading.source import Source
from seamproof.harness.targets.resolve import resolve
from seamproof.harness.weights.choice import weights_for
from seamproof.oracles.bits import differing
from seamproof.oracles.envelope import as_floats, rms
from seamproof.oracles.snr import decibels
from seamproof.reports import markdown

# Dtype, arithmetic, and whether TF32 is allowed.
SETTINGS = [
    ("float32", "native", True),
    ("float32", "native", False),
    ("bfloat16", "native", False),
    ("float32", "shape-free", True),
    ("bfloat16", "shape-free", False),
]
HEADS = ["Dtype", "Arithmetic", "TF32", "Bitwise exact", "Samples that differ", "Largest error", "Lowest SNR"]


def pairs(source, decoder, cases):
    """What the engine gives the short request of each case, and what that request is owed of its decode alone."""
    subject = qwen_subject(mount=Qwen3Omni(source).mount_packer, named=mixed_batches)
    driver = Driver(
        subject, decoder=lambda _: decoder.decode, codes=decoder.codes, device=decoder.device, module=decoder.module
    )
    for case in cases:
        answers, call = [], case.calls[0]
        if problems := driver.run(case, answers.append):
            raise SystemExit(f"error: {problems[0].summary}")
        alone, owed = decoder.decode(driver.window(0, call.requests[0].frames)[None])[0], case.owed(call, 0)
        yield answers[0].audio.cpu(), alone[:, owed.start : owed.stop].cpu()


def cells(compared):
    """A request of the wrong length is not exact, and has no other figure."""
    alike = [(got, alone) for got, alone in compared if got.shape == alone.shape]
    counts = [len(differing(got, alone)) for got, alone in alike]
    errors = [(as_floats(alone), as_floats(got) - as_floats(alone)) for got, alone in alike]
    snr_db = min(decibels(rms(alone) ** 2, rms(error) ** 2) for alone, error in errors)
    wrong_lengths = f"; {len(compared) - len(alike)} of the wrong length" if len(alike) < len(compared) else ""
    return [
        f"{counts.count(0)} of {len(compared)}{wrong_lengths}",
        f"{sum(counts):,} of {sum(alone.numel() for _, alone in alike):,}",
        f"{max(abs(error).max() for _, error in errors):.2g}",
        "exact" if snr_db == math.inf else f"{snr_db:.1f} dB",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--weights", default="seeded")
    parser.add_argument("--profile", default="release", help="any other has a small seeded decoder")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="both by default")
    parser.add_argument("--cases", type=int, choices=range(1, 13), default=12, help="the first is 29 frames beside 50")
    options = parser.parse_args()
    graphs.install()
    device, source = choose_device(options.device), Source(resolve(options.target), native=False)
    cases, headed = list(islice(mixed_batches(GEOMETRY).values(), options.cases)), False
    on_gpu, weights = device.type == "cuda", weights_for("qwen3-omni", [options.weights], options.profile)
    for dtype, arithmetic, tf32 in SETTINGS:
        if options.dtype not in (None, dtype) or (tf32 and arithmetic == "native" and not on_gpu):
            continue
        where = {"weights": weights, "device": device, "dtype": getattr(torch, dtype), "profile": options.profile}
        with repeatable(device), ExitStack() as stack:
            decoder = decoder_for(Job(source=source, method="bitwise", path="eager", alive=lambda note: None, **where))
            decoder.require_alive()
            if on_gpu:
                torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
            if arithmetic == "shape-free":
                stack.enter_context(nothing_unseen(device))
                stack.enter_context(shape_free())
            with torch.inference_mode():
                compared = list(pairs(source, decoder, cases))
        row = [dtype, arithmetic, ("on" if tf32 else "off") if on_gpu else "–", *cells(compared)]
        head, rule, line, *_ = markdown.table(HEADS, [row])
        if not headed:
            size = f", {decoder.record['parameters']:,} parameters" if "parameters" in decoder.record else ""
            title = f"{source.target.label}, {decoder.record['weights']} weights{size}, eager, on {device.type}:"
            print(title, "", head, rule, sep="\n")
            headed = True
        print(line, flush=True)


if __name__ == "__main__":
    main()
