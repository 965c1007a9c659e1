"""A judge's impact, as a result stores it."""

from functools import lru_cache

from ...oracles.impact import Impact
from ...reports import model


# A grid has half a million failing cases, and few impacts among them.
@lru_cache(maxsize=4096)
def stored(impact: Impact) -> model.Impact:
    lost, repeated, wrong = (round(float(amount), 4) for amount in (impact.lost, impact.repeated, impact.wrong))
    snr_db = None if impact.snr_db is None else float(model.storable_db(impact.snr_db))
    return model.Impact(impact.effect, lost, repeated, wrong, impact.unit, snr_db)
