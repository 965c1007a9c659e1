"""The options of a run, from the command line, a test, or `[tool.seamproof]` in the nearest pyproject.toml."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec.structs import replace

from ..reports.model import Options
from .errors import SeamproofError, scrub
from .running.plan import deploy_files, unknown, validate
from .targets.declarations import PROJECT_FILE, project_table
from .targets.resolve import storable
from .weights.choice import split_model


class Settings(msgspec.Struct, kw_only=True):
    """Each key is the option of the same name. In a file, paths count from its folder."""

    check: list[str] = []
    method: list[str] = []
    profile: Literal["quick", "ci", "release"] = "quick"
    weights: list[str] = []
    device: str | None = None
    dtype: list[str] = []
    arithmetic: list[str] = []
    seed: int = 0
    examples: int | None = None
    imports: Literal["auto", "native", "isolated"] = "auto"
    jobs: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] | None = None
    baseline: str | None = None
    min_snr: float | None = None
    deploy: list[str] = []
    # A target's own, so it is read from the target's file and never from here.
    models: list[str] = []

    def options(self) -> Options:
        options = Options(
            profile=self.profile,
            seed=self.seed,
            checks=tuple(self.check),
            methods=tuple(self.method),
            weights=tuple(self.weights),
            device=self.device,
            dtypes=tuple(self.dtype),
            arithmetics=tuple(self.arithmetic),
            examples=self.examples,
            imports=self.imports,
            min_snr_db=self.min_snr,
            deploys=deploy_files(self.deploy),
        )
        validate(options)
        return options


def parse_settings(given: Mapping[str, object], where: str) -> Settings:
    """One string will do for a list of them."""
    table = {key.replace("-", "_"): value for key, value in msgspec.to_builtins(given, enc_hook=os.fspath).items()}
    hints = get_type_hints(Settings)
    for key, value in table.items():
        if key not in hints:
            raise SeamproofError(f"{where}: {unknown('key', key, hints)}")
        if get_origin(hints[key]) is Literal and value not in get_args(hints[key]):
            raise SeamproofError(f"{where}: {unknown(f'{key} setting', str(value), get_args(hints[key]))}")
        if get_origin(hints[key]) is list and isinstance(value, str):
            table[key] = [value]
    try:
        return msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise SeamproofError(f"{where}: {error}") from None


def _rooted(spec: str, folder: Path) -> str:
    model, text = split_model(spec)
    if text in ("seeded", "pretrained", "piper") or not (folder / text).is_dir():
        return spec
    return f"{model}={folder / text}" if model else str(folder / text)


def read_settings(start: Path) -> Settings:
    file = next((f for folder in (start, *start.parents) if (f := folder / PROJECT_FILE).is_file()), None)
    if file is None:
        return Settings()
    settings = parse_settings(project_table(file), f"{file}: [tool.seamproof]")
    settings.weights = [_rooted(spec, file.parent) for spec in settings.weights]
    settings.deploy = [str(file.parent / each) for each in settings.deploy]
    settings.baseline = settings.baseline and str(file.parent / settings.baseline)
    return settings


def storable_argument(argument: str) -> str:
    """An argument with no address, and an absolute path cut to its last name, also after `--option=` or `MODEL=`."""
    head, separator, tail = argument.partition("=")
    if separator and "/" not in head:
        return head + separator + storable_argument(tail)
    return "URL" if "://" in argument else scrub(storable(argument))


def storable_options(options: Options) -> Options:
    weights, deploys = map(storable_argument, options.weights), map(storable, options.deploys)
    return replace(options, weights=tuple(weights), deploys=tuple(deploys))
