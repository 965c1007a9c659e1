"""Holding a declaration's keys and settings against those that the target's producer looks up.

seamproof plays the talker, so a key that the real talker and its producer have renamed together would seem to be lost.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ....oracles.stream_cases import Settings, Talk
from ...core.blame import quietly
from ...core.lookups import Noting
from ...errors import SeamproofError
from ...loading.source import Source
from .fields import declared_fields, require_fields
from .pipelines import Route, routes
from .sender import Sender, Transfers
from .talker import REFERENCE_FRAMES, Step, Talker, write_script

_CONTEXTS = ("codec_left_context_frames", "codec_right_holdback_frames")


@dataclass
class _Lookups:
    """The keys that a talker said, and the keys and the settings that its producer looked for, there or not."""

    said: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    settings: set[str] = field(default_factory=set)


def _lookups(transfers: Transfers, talker: Talker, settings: Settings, stage: int) -> _Lookups:
    """Over a short request with a voice, for each of the talker's endings. A producer may raise; its check says so."""
    seen = _Lookups()

    def noting(produce: Callable[..., Any]) -> Callable[..., Any]:
        def call(**given: Any) -> Any:
            return produce(**{name: Noting(v, seen.keys) if isinstance(v, dict) else v for name, v in given.items()})

        return functools.wraps(produce)(call)

    for name, ending in talker.endings.items():
        sender = Sender(
            transfers, settings=settings, stage=stage, max_running=1, put=lambda *_: None, fail=lambda *_: None
        )
        sender.intercept(noting, lambda config: Noting(config, seen.settings))
        session, talk = ending.reason == "session", Talk((3,), name, options=((REFERENCE_FRAMES, 2),))
        request, steps = sender.admit("trial", "trial", {}, resumable=session), write_script(talker, talk, 0, 0).steps
        with quietly():
            for number, step in enumerate(steps, 1):
                seen.said.update(step.output)
                stop = "segment" if session else ending.reason if number == len(steps) else None
                sender.step(request, step.output, step.token, stop)
                sender.send()
    return seen


def _section(key: str) -> str:
    return key.rpartition(".")[0]


def _leaf(key: str) -> str:
    return key.rpartition(".")[2]


def _renamed_keys(source: Source, talker: Talker, seen: _Lookups, function: str) -> dict[str, str]:
    """The target's name for each of the talker's keys that its payload types have renamed.

    A key that the producer ignores is its mistake, unless it looks for an unknown one and the types do not decide.
    """
    declared, sections = declared_fields(source), set(map(_section, seen.said | seen.keys))
    # A producer may also look for a key outside its section, as older talkers gave it.
    unknown = seen.keys - seen.said - set(talker.unsaid) - sections - set(map(_leaf, seen.said & seen.keys))
    renamed: dict[str, str] = {}
    for key in sorted(seen.said - seen.keys):
        opened = _section(key) in seen.keys
        others = {each for each in unknown if not opened or _section(each) == _section(key)}
        if not others or (opened and _leaf(key) in declared):
            continue
        if not opened or len(others) > 1 or _leaf(min(others)) not in declared or others & set(renamed.values()):
            raise SeamproofError(
                f"{function} does not read the talker's {key}, and looks for {min(others)}; "
                "update seamproof if the talker has changed too"
            )
        renamed[key] = min(others)
    return renamed


def _require_settings(seen: _Lookups, stated: Collection[str], known: Collection[str], function: str) -> None:
    """What a window is owed comes from these settings. A producer that ignores one which is still stated is wrong."""
    for name in _CONTEXTS:
        strangers = seen.settings & set(stated) - set(known)
        if name in known and name not in {*seen.settings, *stated} and strangers:
            raise SeamproofError(
                f"neither {function} nor its deploy file knows {name}, and both know {min(strangers)}; "
                "update seamproof if it was renamed"
            )


def _under(keys: Mapping[str, str], step: Step) -> Step:
    def renamed(output: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {keys.get(key, key): value for key, value in output.items()}

    return replace(step, output=renamed(step.output), beside_audio=step.beside_audio and renamed(step.beside_audio))


def rekeyed(talker: Talker, keys: Mapping[str, str]) -> Talker:
    """A talker that says the same under other keys."""
    if not keys:
        return talker
    under, prefill = functools.partial(_under, keys), talker.prefill
    return replace(
        talker,
        say=lambda moment: under(talker.say(moment)),
        prefill=(lambda reference: under(prefill(reference))) if prefill else None,
        unsaid=tuple(keys.get(key, key) for key in talker.unsaid),
        pause=talker.pause and under(talker.pause),
        endings={name: replace(end, steps=tuple(map(under, end.steps))) for name, end in talker.endings.items()},
    )


def fitted(
    transfers: Transfers, route: Route, talker: Talker, settings: Settings, options: Collection[str]
) -> tuple[Talker, dict[str, str]]:
    """The talker with the target's keys, and the target's name for each field among those that is renamed."""
    source, function = Source.current, transfers.function.rpartition(".")[2]
    require_fields(source, "codes", "audio", "meta")
    # A producer that also feeds another model's stage has not changed its keys: it is in the wrong pipeline.
    if len({each.architecture for each in routes(source).values() if each.producer == route.producer}) > 1:
        return talker, {}
    seen = _lookups(transfers, talker, settings, route.talker)
    _require_settings(seen, settings, options, function)
    keys = _renamed_keys(source, talker, seen, function)
    return rekeyed(talker, keys), {_leaf(usual): _leaf(own) for usual, own in keys.items()}
