"""The codec that Higgs Audio v2 and v3 share. It is not causal, and is decoded in overlapping windows."""

from ...core.truth import Codec
from ...models.decoders.higgs_audio import SIZES, higgs_decoder
from ...rigs.hollow import fresh_copy
from .seams import Mounted, Site, one_shot

CODEC = Codec(**SIZES, hop_samples=960)


def mount(version: str, site: Site) -> Mounted:
    """The stage holds the codec's layers itself."""
    decoder = higgs_decoder(site.job, site.pipeline.stage, version)
    stage = decoder.module
    assert stage is not None
    return Mounted(
        new_stage=lambda _: fresh_copy(stage), truth=one_shot(decoder, CODEC, site.job), record=decoder.record
    )
