"""What shape-free arithmetic costs and changes, on pretrained Mimi: `python benchmarks/arithmetic.py`.

A request is decoded alone, and as the start of a row of a batch of 2 × 50 frames. Times are those of the batch, in CPU
seconds on one thread, and are the least of several turns.
"""

import sys
import time
from contextlib import nullcontext

import torch
from transformers import MimiModel

from seamproof.fixtures.words import spoken
from seamproof.harness.arithmetic.mode import shape_free
from seamproof.harness.engines.mimi import CODEC, fetch_mimi
from seamproof.oracles.bits import differing
from seamproof.oracles.schedule import Words

FRAMES, TURNS, MOST_TIMES_NATIVE = (1, 4, 29), 5, 5
ARITHMETICS = {"native": nullcontext, "shape-free": shape_free}


def main():
    torch.set_num_threads(1)
    folder = fetch_mimi(lambda note: None)
    models = {dtype: MimiModel.from_pretrained(folder, dtype=dtype).eval() for dtype in ("float32", "bfloat16")}
    codes = torch.stack([spoken(Words(50, "speech", voice), CODEC.codebooks, CODEC.codebook_size) for voice in (0, 1)])
    seconds, differences = {}, {}
    # Taking turns spreads the machine's moods over all four.
    for turn in range(TURNS):
        for dtype, model in models.items():
            for name, arithmetic in ARITHMETICS.items():
                with torch.inference_mode(), arithmetic():
                    started = time.process_time()
                    batch = model.decode(codes)[0]
                    seconds.setdefault((dtype, name), []).append(time.process_time() - started)
                    alone = [] if turn else [model.decode(codes[1:, :, :frames])[0][0] for frames in FRAMES]
                counts = [len(differing(each, batch[1, :, : each.shape[-1]])) for each in alone]
                differences.setdefault((dtype, name), counts)
    heads = [f"Differ, of {frames * CODEC.hop_samples:,}" for frames in FRAMES]
    print("| Dtype | Arithmetic | CPU time | Times native FP32 |", " | ".join(heads), "|\n" + "|---" * 7 + "|")
    ratios = {key: min(times) / min(seconds["float32", "native"]) for key, times in seconds.items()}
    for key, ratio in ratios.items():
        cells = [*key, f"{min(seconds[key]):.2f} s", f"{ratio:.1f}", *(f"{count:,}" for count in differences[key])]
        print("|", " | ".join(cells), "|")
    if any(
        ratios[dtype, "shape-free"] > MOST_TIMES_NATIVE or any(differences[dtype, "shape-free"]) for dtype in models
    ):
        sys.exit(f"shape-free arithmetic moved a bit, or took over {MOST_TIMES_NATIVE} times as long as native FP32")


if __name__ == "__main__":
    main()
