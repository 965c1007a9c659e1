"""The geometry of the page's drawings. The template turns these numbers into SVG."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from .model import SweepMap, Timeline

WIDTH = 1000
_ZOOM_SAMPLES = 160

_ROLES = {"frames": "real"}

Samples = NDArray[np.float64]


@dataclass(frozen=True)
class Lane:
    name: str
    text: str
    boxes: list[tuple[str, float, float]]
    """Each is a role, a left edge and a width, out of WIDTH."""


def _lanes(timeline: Timeline, start: int, stop: int) -> list[Lane]:
    scale = WIDTH / max(1, stop - start)
    lanes = []
    for name, roles in (("window", ("context", "frames", "padding", "invalid")), ("expected",) * 2, ("actual",) * 2):
        bands = [band for band in timeline.bands if band.role in roles]
        edges = [(band.role, max(band.start, start), min(band.stop, stop)) for band in bands]
        boxes = [
            (role, round((a - start) * scale, 1), round(max(2, (b - a) * scale), 1)) for role, a, b in edges if a < b
        ]
        if name == "window":
            text = ", ".join(
                f"{(b.stop - b.start) // timeline.per_frame:,} {_ROLES.get(b.role, b.role)}" for b in bands
            )
        else:
            text = " + ".join(f"[{band.start}:{band.stop}]" for band in bands) or "nothing"
        lanes.append(Lane(name, text, list(boxes)))
    return lanes


def timeline_views(timeline: Timeline) -> list[dict[str, Any]]:
    """The whole window, and a close-up of each end that is wrong by too little to see there."""
    end = max((band.stop for band in timeline.bands), default=1)
    windows = [("The whole window", 0, end)]
    expected, actual = ([band for band in timeline.bands if band.role == role] for role in ("expected", "actual"))
    if expected and actual:
        ends = {"start": (expected[0].start, actual[0].start), "end": (expected[-1].stop, actual[-1].stop)}
        for name, edges in ends.items():
            if 0 < (gap := abs(edges[0] - edges[1])) < end / 25:
                margin = max(2 * gap, timeline.per_frame)
                windows.append((f"Close-up of the {name}", max(0, min(edges) - margin), max(edges) + margin))
    views = []
    for title, start, stop in windows:
        step = timeline.per_frame
        frames = range(-(-start // step) * step, stop + 1, step) if (stop - start) / step <= 150 else range(0)
        ticks = "".join(f"M{(at - start) * WIDTH / max(1, stop - start):.1f} 0v20" for at in frames)
        views.append(
            {"title": title, "start": start, "stop": stop, "ticks": ticks, "lanes": _lanes(timeline, start, stop)}
        )
    return views


def _decode(dtype: str, data: bytes) -> Samples:
    if dtype == "BF16":
        return np.asarray((np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4"), np.float64)
    return np.asarray(np.frombuffer(data, {"F16": "<f2", "F32": "<f4", "F64": "<f8"}[dtype]), np.float64)


def read_pair(folder: Path) -> tuple[Samples, Samples] | None:
    """Expected and actual samples: from the exact tensors where they were saved, and otherwise from the WAV files."""
    try:
        if (folder / "tensors.safetensors").is_file():
            tensors = dict(deserialize((folder / "tensors.safetensors").read_bytes()))
            expected, actual = (
                _decode(tensors[name]["dtype"], tensors[name]["data"]) for name in ("expected", "actual")
            )
        else:
            expected, actual = (soundfile.read(folder / f"{name}.wav")[0].ravel() for name in ("expected", "actual"))
    except (OSError, KeyError, soundfile.SoundFileError, SafetensorError):
        return None
    return expected, actual


def _path(samples: Samples, span: int, peak: float) -> str:
    """A line through the samples, or their envelope where there are more of them than can be drawn."""
    y = np.round(30 - 28 * np.nan_to_num(samples / peak).clip(-1, 1), 1)
    if span <= 2 * _ZOOM_SAMPLES:
        return "M" + "L".join(f"{index * WIDTH / span:.0f} {value}" for index, value in enumerate(y)) if len(y) else ""
    step = -(-span // 400)
    columns = ((at * WIDTH / span, y[at : at + step]) for at in range(0, len(y), step))
    return "".join(f"M{x:.0f} {column.min() - 0.3:.1f}V{column.max() + 0.3:.1f}" for x, column in columns)


def waveform_views(expected: Samples, actual: Samples, first: int | None = None) -> list[dict[str, Any]]:
    """Both waveforms and their difference: whole, and around the first wrong sample, which by default bits decide."""
    length, shared = max(len(expected), len(actual)), min(len(expected), len(actual))
    if not length:
        return []
    if first is None:
        wrong = np.flatnonzero(expected[:shared].view(np.int64) != actual[:shared].view(np.int64))
        first = int(wrong[0]) if len(wrong) else shared
    difference = np.pad(actual, (0, length - len(actual))) - np.pad(expected, (0, length - len(expected)))
    near = max(0, first - _ZOOM_SAMPLES // 2)
    views = []
    for title, start, stop in (
        ("All of it", 0, length),
        (f"Around sample {first:,}, the first wrong one", near, near + _ZOOM_SAMPLES),
    ):
        pieces = {"expected": expected[start:stop], "actual": actual[start:stop], "difference": difference[start:stop]}
        peaks = {name: float(np.abs(piece[np.isfinite(piece)]).max(initial=0)) for name, piece in pieces.items()}
        scales = dict.fromkeys(("expected", "actual"), max(peaks["expected"], peaks["actual"]))
        traces = [
            (name, f"peak {peaks[name]:.3g}", _path(piece, stop - start, scales.get(name, peaks[name]) or 1))
            for name, piece in pieces.items()
        ]
        mark = round((first - start) * WIDTH / (stop - start), 1)
        views.append({"title": title, "start": start, "stop": stop, "mark": mark, "traces": traces})
    return views


def map_view(sweep: SweepMap) -> dict[str, Any]:
    """One square for each cell that ran, in one of three shades: none, some or all of its cases failed."""
    xs, ys = (sorted({cell[axis] for cell in sweep.cells}) for axis in (0, 1))
    column, row = {x: index for index, x in enumerate(xs)}, {y: len(ys) - 1 - index for index, y in enumerate(ys)}
    shades = {"none": "", "some": "", "all": ""}
    for x, y, cases, failed in sweep.cells:
        shades["all" if failed == cases else "some" if failed else "none"] += f"M{column[x]} {row[y]}h1v1h-1z"
    return {"x": sweep.x, "y": sweep.y, "xs": xs, "ys": ys, "shades": shades}
