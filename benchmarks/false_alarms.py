"""Shape-free arithmetic on correct decoders, where any finding is a false alarm: `python benchmarks/false_alarms.py`.

This is also the adapter file that it checks: four small decoders, each with 25 sets of weights, and 100 generated cases
for each of those in each dtype.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from seamproof.harness.adapter import Codec, decoder_check
from seamproof.reports import markdown
from seamproof.reports.store import load_run

WIDTH, HOP, SEEDS, EXAMPLES = 20, 24, 25, 100
CODEC = Codec(codebooks=2, codebook_size=64, hop_samples=HOP)
DTYPES = ("float32", "bfloat16")


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.wave = nn.Embedding(CODEC.codebook_size, WIDTH), nn.Linear(WIDTH, HOP)
        self.conv = nn.Conv1d(WIDTH, WIDTH, 5, dilation=2)
        self.up, self.qkv = nn.ConvTranspose1d(WIDTH, 1, 2 * HOP, HOP), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, codes):
        return self.decode(self.embed(codes).sum(1)).flatten(1)[:, None, : codes.shape[-1] * HOP]


class Convolutional(Small):
    def decode(self, hidden):
        hidden = self.conv(functional.pad(hidden.mT, (8, 0)))
        return self.up(hidden + hidden.sin().pow(2))


class Attending(Small):
    def decode(self, hidden):
        heads = self.qkv(functional.layer_norm(hidden, [WIDTH])).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.wave(functional.gelu(mixed.transpose(1, 2).flatten(2)))


class Accumulating(Small):
    def decode(self, hidden):
        past = hidden.cumsum(1) / torch.arange(1, hidden.shape[1] + 1)[:, None]
        return self.wave(functional.silu(functional.rms_norm(hidden + past, [WIDTH]))).tanh()


class Spectral(Small):
    def decode(self, hidden):
        level, phase = self.qkv(hidden).float().mT.chunk(2, 1)
        frames = torch.fft.irfft(torch.polar(level.exp(), phase), 2 * HOP, 1)
        size = (1, (hidden.shape[1] + 1) * HOP)
        return functional.fold(frames, size, (1, 2 * HOP), stride=(1, HOP)).to(hidden.dtype)


def build(decoder, seed):
    torch.manual_seed(seed)
    return decoder()


CHECKS = [
    decoder_check(f"{decoder.__name__.lower()}/seed-{seed}", partial(build, decoder, seed), CODEC)
    for seed in range(SEEDS)
    for decoder in (Convolutional, Attending, Accumulating, Spectral)
]


def main():
    command = [Path(sys.executable).with_name("seamproof"), "check", Path(__file__).resolve(), "--profile", "ci"]
    command += ["--arithmetic", "shape-free", "--examples", str(EXAMPLES), "--device", "cpu", *sys.argv[1:]]
    command += [word for dtype in DTYPES for word in ("--dtype", dtype)]
    with tempfile.TemporaryDirectory() as folder:
        status = subprocess.run([*command, "--out", "run"], cwd=folder, stdout=sys.stderr, check=False).returncode
        results, rows = load_run(Path(folder, "run")).results, []
    for dtype in DTYPES:
        own = [result for result in results if result.dtype == dtype]
        counts = [(r.cases - len(r.named), len(r.named), r.counters["bitwise_comparisons"], r.failed) for r in own]
        rows.append([dtype, *(f"{sum(column):,}" for column in zip(*counts, strict=True))])
    print("\n".join(markdown.table(["Dtype", "Generated cases", "Named cases", "Requests compared", "Failed"], rows)))
    sys.exit(status)


if __name__ == "__main__":
    main()
