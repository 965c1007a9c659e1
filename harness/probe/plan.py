"""From the options to a plan. Whatever can be refused is refused here, before any audio is asked for."""

import re
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

from ...oracles.chunking import Chunking
from ..audio.wav import Encoding
from ..errors import SeamproofError
from .client import Limits, served
from .families import Mode, chunking_for, family_named, family_serving
from .prompts import builtin_prompts, read_prompts
from .requests import RequestOptions, read_extra
from .server import SECOND_KEY_VARIABLE, Server, server_at
from .singleton import Reference, earlier_run

MAX_CONCURRENCY = 256
# Requests that start together have windows of one width. Only the later ones join a batch in mid-stream.
_ROUNDS = 4


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """The command's options. `geometry` and `frames` hold the fields of `Geometry` and `Chunking` that were given."""

    url: str
    limits: Limits
    concurrency: str = "1,4"
    requests: int | None = None
    mode: Mode | None = None
    model: str | None = None
    engine: str | None = None
    family: str | None = None
    prompts: Path | None = None
    seed: int = 0
    voice: str | None = None
    extra: Path | None = None
    bare: bool = False
    rate: int | None = None
    geometry: dict[str, int] = field(default_factory=dict)
    frames: dict[str, int] = field(default_factory=dict)
    against: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`levels` maps each concurrency to its prompts, in the order of sending."""

    server: Server
    asking: RequestOptions
    limits: Limits
    levels: dict[int, list[str]]
    chunking: Chunking | None
    earlier: Reference | None
    second: tuple[Server, RequestOptions] | None


def _concurrencies(text: str) -> list[int]:
    parts = re.split(r"\s*,\s*", text.strip())
    if not all(re.fullmatch("[0-9]{1,3}", part) and 1 <= int(part) <= MAX_CONCURRENCY for part in parts):
        raise SeamproofError(
            f"--concurrency {text!r} is not a list of numbers from 1 to {MAX_CONCURRENCY}, such as 1,4"
        )
    return sorted(set(map(int, parts)))


def _schedule(prompts: list[str], concurrency: int, requests: int | None) -> list[str]:
    if concurrency == 1:
        return prompts
    return list(islice(cycle(prompts), requests or max(len(prompts), _ROUNDS * concurrency)))


def _asking(common: RequestOptions, wishes: ProbeOptions, model: str, engine: str) -> RequestOptions:
    """The same request, as one server takes it."""
    asking = replace(common, model=model, engine=engine)
    if asking.voice and asking.mode == "chat" and not asking.dialect.chat_takes_voice:
        raise SeamproofError(f"{engine}'s chat endpoint takes no voice; drop --voice")
    if asking.encoding_in_headers:
        return replace(asking, bare=Encoding(wishes.rate) if wishes.rate else None)
    if not wishes.bare:
        return asking
    if not (rate := wishes.rate or (asking.family and asking.family.sample_rate)):
        raise SeamproofError("bare PCM does not state its sample rate; pass --rate or --family")
    return replace(asking, bare=Encoding(rate))


def make_plan(wishes: ProbeOptions) -> Plan:
    server, concurrencies = server_at(wishes.url), _concurrencies(wishes.concurrency)
    if wishes.requests and wishes.requests < concurrencies[-1]:
        raise SeamproofError(f"--requests {wishes.requests} cannot fill a concurrency of {concurrencies[-1]}; raise it")
    if wishes.against and 1 not in concurrencies:
        raise SeamproofError("--against compares only requests that ran alone; add 1 to --concurrency")
    if server.mode and wishes.mode and server.endpoint(server.mode) != server.endpoint(wishes.mode):
        raise SeamproofError(f"the URL names another endpoint than --mode {wishes.mode} uses; end it at the port")
    family = family_named(wishes.family) if wishes.family else None
    prompts = read_prompts(wishes.prompts) if wishes.prompts else None
    extra = read_extra(wishes.extra) if wishes.extra else {}
    second = server_at(wishes.against, SECOND_KEY_VARIABLE) if wishes.against and "://" in wishes.against else None
    earlier = earlier_run(Path(wishes.against)) if wishes.against and not second else None

    model, engine = served(server, wishes.limits, wishes.model, wishes.engine)
    family = family or family_serving(model)
    mode = wishes.mode or server.mode or (family.mode if family else "speech")
    common = RequestOptions(mode=mode, model=model, seed=wishes.seed, family=family, voice=wishes.voice, extra=extra)
    asking = _asking(common, wishes, model, engine)
    prompts = prompts or builtin_prompts(mode)
    if earlier and (missing := [prompt for prompt in prompts if not earlier.take_for(asking.digest(prompt))]):
        raise SeamproofError(
            f"{wishes.against} has no complete singleton take for {len(missing)} of the {len(prompts)} requests; "
            "use the prompts, --seed, --voice, --extra and endpoint that it used"
        )
    return Plan(
        server=server,
        asking=asking,
        limits=wishes.limits,
        levels={level: _schedule(prompts, level, wishes.requests) for level in concurrencies},
        chunking=chunking_for(family, engine, wishes.geometry, wishes.frames),
        earlier=earlier,
        second=(second, _asking(common, wishes, *served(second, wishes.limits, wishes.model, wishes.engine)))
        if second
        else None,
    )
