"""The engines as an adapter file. `common` is the glue that all share, and each other function that of one kind."""

from functools import partial

import engines as e

from seamproof.harness.adapter import Codec, Latents, seam_check


def common(name, engine, fault, frames=None, decoder=e.Decoder, channels=1, **options):
    def stream(model, chunks):
        request = engine(model, fault)
        yield from map(request.push, chunks)
        yield request.flush()

    codec = Codec(codebooks=e.CODEBOOKS, codebook_size=e.SIZE, hop_samples=e.HOP, channels=channels)
    return seam_check(name, stream, frames or codec, decoder=decoder, **options)


def overlap(name, fault):
    return common(name, e.Overlap, fault, Latents(features=e.WIDTH, hop_samples=e.HOP))


def shared(name, fault):
    return common(name, e.Pcm, fault)


def stereo(name, fault):
    return common(name, e.Stereo, fault, decoder=partial(e.Decoder, channels=2), channels=2)


def foreign(name, fault):
    return common(name, e.Lookahead, fault, decoder=e.Session, whole=lambda session, codes, _: session(codes[None]))


def windowed(name, fault):
    return common(name, e.Promised, fault, decoder=partial(e.Decoder, ahead=3), context_frames=(2, 2))


def noisy(name, fault):
    return common(name, e.Unpadding, fault, decoder=partial(e.Decoder, noise=0.1))


def delayed(name, fault):
    return common(name, e.Delayed, fault, rows=[e.delay])


KINDS = overlap, shared, stereo, foreign, windowed, noisy, delayed
CHECKS = [kind(f"{kind.__name__}-{fault}/seams", fault) for kind in KINDS for fault in (0, 1)]
