"""What a run and its workers say to each other, as one line of JSON each."""

from typing import Any, Literal

import msgspec

from ...oracles.severity import Severity
from ...reports.model import Arithmetic, Context, Options, Result, Sketch, Witness
from ..checks import Check
from ..reuse.needs import Needs, Places
from ..targets.target import Target


class Hello(msgspec.Struct, tag=True):
    """The first message to a worker. `scratch` is where it leaves evidence.

    With `places`, it records what each answer needs. With `apart`, each model gets its own copy of the target.
    A worker with the packages of the target's release is told the `outer_variables` of one without them.
    It notes which of the `changed` lines run. One that is `confined` can write only in `scratch`.
    """

    target: Target
    options: Options
    scratch: str
    places: Places | None = None
    apart: bool = True
    outer_variables: dict[str, str] | None = None
    changed: dict[str, list[int]] = {}
    confined: bool = False

    @property
    def in_environment(self) -> bool:
        return self.outer_variables is not None


class Mutant(msgspec.Struct):
    """`code` takes the place of `function` in `module`."""

    id: str
    module: str
    function: str
    code: str


class Task(msgspec.Struct, tag=True, kw_only=True):
    """One part of one sweep.

    The goal "replay" judges `cases` alone, "weigh" says how wrong each of `cases` is, "digest" hashes the
    wrong outputs on the pinned cases, "usual_checks" runs the simpler checks on the fixed cases, "build" only sees
    whether the sweep can be set up, and "context" measures its decoder. `watch` asks which lines of some modules run
    under some entry points. A sweep writes its ledger in the folder `ledger`, and is held against the one in `against`.
    With `first_failure`, it shrinks nothing and, unless it writes a ledger, stops at the first case that fails, or that
    is worse than in `against`.
    """

    check: Check
    method: str
    path: str | None = None
    dtype: str | None = None
    arithmetic: Arithmetic = "native"
    goal: Literal["sweep", "replay", "weigh", "digest", "usual_checks", "build", "context"] = "sweep"
    part: int = 0
    parts: int = 1
    examples: int = 0
    cases: list[dict[str, Any]] = []
    ledger: str | None = None
    against: str | None = None
    first_failure: bool = False
    watch: dict[str, list[str]] = {}
    mutant: Mutant | None = None

    @property
    def title(self) -> str:
        return f"{self.check.id} {self.result('skip').how}"

    def result(self, verdict: Literal["pass", "fail", "skip", "error"], **fields: Any) -> Result:
        where: dict[str, Any] = {
            "path": self.path,
            "dtype": self.dtype,
            "arithmetic": self.arithmetic,
            "parts": [self.part],
            "total_parts": self.parts,
        }
        return Result(check=self.check.id, method=self.method, verdict=verdict, **where, **fields)


class Ready(msgspec.Struct, tag=True):
    """The worker has started. `checks` are those that an adapter file declares."""

    environment: dict[str, Any]
    checks: list[Check] = []
    needs: Needs | None = None


class Refused(msgspec.Struct, tag=True):
    """The worker cannot start, or cannot go on. Another may, if it is greeted with `instead`."""

    reason: str
    instead: Hello | None = None
    needs: Needs | None = None


class Alive(msgspec.Struct, tag=True):
    note: str = ""


class Partial(msgspec.Struct, tag=True):
    """What a task has found so far, in case the worker never finishes it."""

    result: Result


class Suspect(msgspec.Struct):
    """A failing case that the earlier target's ledger lacks, with a witness for each way in which it fails."""

    account: dict[str, Severity]
    witnesses: dict[str, Witness]

    @property
    def case(self) -> dict[str, Any]:
        return next(iter(self.witnesses.values())).case

    @property
    def rank(self) -> list[int]:
        return next(iter(self.witnesses.values())).rank


class Done(msgspec.Struct, tag=True):
    """Among `accounts`, None is a case that the target cannot run.

    With `lacks_packages`, the result is an error that the release's own environment may not have.
    """

    result: Result
    digests: dict[str, tuple[str, Sketch]] | None = None
    lines: dict[str, set[int]] = {}
    usual_checks: list[str] = []
    context: Context | None = None
    suspects: list[Suspect] = []
    accounts: list[dict[str, Severity] | None] = []
    needs: Needs | None = None
    lacks_packages: bool = False
    ran: list[tuple[str, int]] | None = None


FromWorker = Ready | Refused | Alive | Partial | Done
