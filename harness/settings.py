"""Defaults from `[tool.seamproof]` in the nearest pyproject.toml."""

from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

import msgspec

from ..reports.files import read_toml
from .errors import SeamproofError
from .running.plan import unknown
from .weights.choice import split_model


class Settings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Each key is the option of the same name. Paths count from the file's own folder."""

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
    models: list[str] | str = []


def _rooted(spec: str, folder: Path) -> str:
    model, text = split_model(spec)
    if text in ("seeded", "pretrained", "piper") or not (folder / text).is_dir():
        return spec
    return f"{model}={folder / text}" if model else str(folder / text)


def read_settings(start: Path) -> Settings:
    file = next((f for folder in (start, *start.parents) if (f := folder / "pyproject.toml").is_file()), None)
    if file is None:
        return Settings()
    tools = read_toml(file).get("tool")
    table = tools.get("seamproof", {}) if isinstance(tools, dict) else {}
    if isinstance(table, dict):
        table = {key.replace("-", "_"): value for key, value in table.items()}
        for key, value in table.items():
            if key not in Settings.__struct_fields__:
                raise SeamproofError(f"{file}: {unknown('[tool.seamproof] key', key, Settings.__struct_fields__)}")
            hint = get_type_hints(Settings)[key]
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise SeamproofError(f"{file}: {unknown(f'{key} setting', str(value), get_args(hint))}")
            if key in ("check", "method", "weights", "dtype", "arithmetic", "deploy") and isinstance(value, str):
                table[key] = [value]
    try:
        settings = msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise SeamproofError(f"{file}: [tool.seamproof]: {error}") from None
    settings.weights = [_rooted(spec, file.parent) for spec in settings.weights]
    settings.deploy = [str(file.parent / each) for each in settings.deploy]
    settings.baseline = settings.baseline and str(file.parent / settings.baseline)
    return settings
