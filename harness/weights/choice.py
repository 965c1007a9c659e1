"""What `--weights` asks for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...reports.model import Options
from ..checks import Check
from ..errors import SeamproofError

PIPER_REPOSITORY = "rhasspy/piper-voices"
# The audit event by which a worker hears that its weights may be others tomorrow.
UNPINNED_EVENT = "seamproof.unpinned"

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_MODEL_PREFIX = re.compile(r"([a-z0-9][a-z0-9-]*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class WeightsChoice:
    """`named` is true where the model or the check was named, so that having no loader is an error, not a label."""

    kind: Literal["seeded", "pretrained", "repository", "folder"]
    location: str = ""
    revision: str | None = None
    named: bool = False


def _parse(text: str, *, named: bool) -> WeightsChoice:
    if text == "seeded":
        return WeightsChoice("seeded")
    if text == "pretrained":
        return WeightsChoice("pretrained", named=named)
    if text == "piper":
        return WeightsChoice("repository", PIPER_REPOSITORY, named=named)
    if text and Path(text).expanduser().is_dir():
        return WeightsChoice("folder", str(Path(text).expanduser().resolve()), named=named)
    if match := _REPOSITORY.fullmatch(text):
        return WeightsChoice("repository", match[1], match[2], named=named)
    raise SeamproofError(f"--weights {text!r} is not seeded, pretrained, piper, OWNER/REPO[@REV] or an existing folder")


def split_model(spec: str) -> tuple[str | None, str]:
    match = _MODEL_PREFIX.fullmatch(spec)
    return (match[1], match[2]) if match else (None, spec)


def validate_weights(specs: Sequence[str], models: Collection[str]) -> None:
    for model, text in map(split_model, specs):
        _parse(text, named=False)
        if model is not None and model not in models:
            raise SeamproofError(f"--weights names the model {model!r}; the models are {', '.join(sorted(models))}")


def weights_for(model: str, specs: Sequence[str], profile: str) -> WeightsChoice:
    """The model's own choice, or else the general one, or else the profile's. Piper stands in for Qwen3-Omni alone."""
    chosen = {owner or ("qwen3-omni" if text == "piper" else None): text for owner, text in map(split_model, specs)}
    text = chosen.get(model, chosen.get(None, "pretrained" if profile == "release" else "seeded"))
    return _parse(text, named=model in chosen)


def weights_for_check(check: Check, options: Options) -> WeightsChoice:
    """Weights that `--weights` gives are owed to a check that `-c` names by its id or its model."""
    choice = weights_for(check.model, options.weights, options.profile)
    given = weights_for(check.model, options.weights, "quick").kind != "seeded"
    return replace(choice, named=True) if given and {check.id, check.model} & set(options.checks) else choice
