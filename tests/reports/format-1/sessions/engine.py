"""The adapter that the stored run beside it checked. Both of its checks lose a request's last, short chunk."""

import torch

from seamproof.harness.adapter import Chunk, Codec, producer_check, streaming_check

CODEC = Codec(codebooks=8, codebook_size=1024, hop_samples=40)


def producer(chunking):
    frames = {}

    def push(request, frame, finished):
        sent, waiting = frames.setdefault(request, ([], []))
        waiting += [] if frame is None else [frame]
        if len(waiting) == chunking.chunk_frames:
            yield Chunk(left=sent[max(0, len(sent) - chunking.left_frames) :], new=waiting, finished=finished)
            frames[request] = sent + waiting, []
        elif finished:
            yield Chunk(left=[], new=[], finished=True)

    return push


def streamer(decode, chunking):
    chunks = producer(chunking)
    return lambda *step: [decode(torch.stack(chunk.new, dim=-1)[None]) for chunk in chunks(*step) if chunk.new]


CHECKS = [producer_check("stored/producer", producer, CODEC), streaming_check("stored/stream", streamer, CODEC)]
