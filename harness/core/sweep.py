"""What a check hands to the runner, and what it is given to make one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import torch

from ...oracles.mismatch import Mismatch
from ...reports.model import Arithmetic, Measurement, Scalar, Seam
from ..loading.source import Source
from ..weights.choice import WeightsChoice
from ..weights.decoder import Decoder

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


class AnyCase(Protocol):
    """A frozen dataclass of JSON-compatible values that validates itself."""

    @property
    def size(self) -> tuple[int, ...]:
        """Smaller is simpler."""

    @property
    def position(self) -> tuple[int, int]:
        """Where the case lies on the sweep's map."""


Case = TypeVar("Case", bound=AnyCase)
Case_contra = TypeVar("Case_contra", bound=AnyCase, contravariant=True)


@dataclass(frozen=True, kw_only=True)
class Job:
    """One check by one method, as the worker was asked for it. `alive` resets the time limit and may show a note.

    `deploys` are the user's own deploy files. `only_model` says that the run was asked for no other model.
    `mutant` is the edited function that stands in the target's code meanwhile.
    """

    source: Source
    method: str
    path: str | None
    profile: str
    weights: WeightsChoice
    device: torch.device
    dtype: torch.dtype
    arithmetic: Arithmetic = "native"
    min_snr_db: float | None = None
    deploys: tuple[str, ...] = ()
    only_model: bool = False
    mutant: str | None = None
    alive: Callable[[str], None]


class Recorder(Protocol[Case_contra]):
    """Where an exhaustive method reports its cases."""

    def record(self, case: Case_contra, mismatches: Sequence[Mismatch]) -> None: ...

    def record_passes(self, cases: int, position: tuple[int, int]) -> None: ...


class Observer(Protocol):
    """It is copied into an engine's own process, where each thread enlists with it whenever it wakes."""

    def enlist(self, *, handles_audio: bool) -> None: ...


Observation = tuple[Sequence[Case], Callable[[Case], Sequence[Mismatch]], Callable[..., Any]]
"""A case's neighbours, a judge of them on the observed engine, and a way to call the observer's methods there."""


@dataclass(frozen=True, kw_only=True)
class Sweep(Generic[Case]):
    """Cases, and a judge that runs the target on one.

    `control` runs the same set-up with a planted fault; unless it returns a mismatch, a pass does not count.
    `judge_once` says whether a case is wrong, where `judge` would run it again to find out why.
    `named` and `pinned` cases run first, then those of `also`, which have no name and enter no baseline's digest, and
    then the cases of `strategy`. Hypothesis shrinks those that fail, and `simpler` gives neighbours to go on with.
    An exhaustive method gives `exhaust` instead, which runs part i of n; its `named` cases only lend their names.
    `shipped` says whether the engine's shipped configuration produces a case. `usual_checks` are simpler checks, for
    `mutate` to compare with. `seam` is the worst seam of the case that was judged last, and `decoder` the real decoder,
    if there is one. `setup` and `counters` are read at the end. `observed` is for a target that runs in a process of
    its own. A `costly` sweep's cases take seconds.
    """

    case_type: type[Case]
    judge: Callable[[Case], Sequence[Mismatch]]
    control: Callable[[], Sequence[Mismatch]]
    axes: tuple[str, str]
    judge_once: Callable[[Case], Sequence[Mismatch]] | None = None
    named: Mapping[str, Case] = field(default_factory=dict)
    pinned: Callable[[], Iterable[Case]] = tuple
    also: Callable[[], Iterable[Case]] = tuple
    strategy: "SearchStrategy[Case] | None" = None
    shrink_budget: int = 400
    costly: bool = False
    simpler: Callable[[Case], Iterable[Case]] | None = None
    exhaust: Callable[[int, int, Recorder[Case]], None] | None = None
    shipped: Callable[[Case], bool | None] | None = None
    measure: Callable[[], Iterable[Measurement]] = tuple
    usual_checks: Mapping[str, Callable[[Case], bool]] = field(default_factory=dict)
    seam: Callable[[Case], Seam | None] = lambda case: None
    decoder: Decoder | None = None
    observed: Callable[[Case, Observer], AbstractContextManager[Observation[Case]]] | None = None
    setup: dict[str, Scalar] = field(default_factory=dict)
    counters: Counter[str] = field(default_factory=Counter)
