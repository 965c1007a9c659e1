"""One target, from its files to its results."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ...reports.merge import join_parts
from ...reports.model import Options, Result, Run, add_sketches
from ...reports.verdicts import demand_named
from ..checks import Check
from ..engines.vllm_omni.checks import engine_checks
from ..errors import INTERRUPTED
from ..registry import CHECKS
from ..targets.declarations import model_of
from ..targets.target import Target
from .environment import timestamp, usable_cores
from .memory import Memory
from .messages import Done, Hello, Task
from .plan import digest_tasks, left_out, plan, validate
from .pool import QUIET, Pool, Progress
from .reusing import ReusingPool


@dataclass(frozen=True, kw_only=True)
class Resources:
    """How a run is carried out. None of it changes what is found."""

    scratch: Path
    jobs: int | None = None
    timeout_seconds: float | None = None
    shard: tuple[int, int] | None = None
    progress: Progress = QUIET
    memory: Memory | None = None
    changed: dict[str, list[int]] = field(default_factory=dict)

    def pool(self, target: Target, options: Options, tasks: int) -> Pool:
        # Each worker holds its own torch and decoder, so past a point more of them only cost memory.
        jobs = self.jobs or min(usable_cores(), 4 if options.profile == "release" else 16)
        timeout = self.timeout_seconds or (900 if options.profile == "release" else 60)
        hello, jobs = Hello(target, options, str(self.scratch), changed=self.changed), max(1, min(jobs, tasks))
        # An adapter file can depend on anything, and its checks take seconds.
        if self.memory and self.memory.options == options and target.kind != "adapter":
            return ReusingPool(hello, self.memory, jobs=jobs, timeout_seconds=timeout)
        return Pool(hello, jobs=jobs, timeout_seconds=timeout)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been found by then."""

    def __init__(self, run: Run) -> None:
        self.run = run


def builtin_checks(target: Target) -> list[Check]:
    """With those of the models that the target declares, which take the place of any of the same name."""
    own = (check for file in target.declarations for check in engine_checks(model_of(file)))
    return list({check.id: check for check in (*CHECKS, *own) if target.engine in check.engines}.values())


def checks_of(target: Target) -> list[Check]:
    if target.kind != "adapter":
        return builtin_checks(target)
    with tempfile.TemporaryDirectory() as scratch, Resources(scratch=Path(scratch)).pool(target, Options(), 1) as pool:
        return pool.ready().checks


def _add_digests(pool: Pool, checks: Sequence[Check], results: Sequence[Result], swept: Sequence[Done]) -> None:
    """Give each finding the digest that a baseline needs. Where that cannot be had, no baseline will match."""
    failing = [check for check in checks if any(result.findings for result in results if result.check == check.id)]
    tasks = {task.result("skip").key: task for check in failing for task in digest_tasks(check)}
    answers = {answer.result.key: answer for answer in swept if answer.digests is not None}
    missing = [task for key, task in tasks.items() if key not in answers]
    answers |= {answer.result.key: answer for answer in pool.run(missing)}
    for result in results:
        own = [answers[key] for key, task in tasks.items() if task.check.id == result.check]
        if not any(answer.result.verdict == "error" for answer in own):
            for finding in result.findings:
                pinned = [(answer.digests or {}).get(finding.id, ("", [])) for answer in own]
                joined = ",".join(digest for digest, _ in pinned)
                finding.pinned_sketch = add_sketches(sketch for _, sketch in pinned)
                finding.digest = hashlib.sha256(joined.encode()).hexdigest()[:16]


def run_target(
    target: Target,
    options: Options,
    resources: Resources,
    planner: Callable[[Sequence[Check], Options], list[Task]] = plan,
    *,
    digests: bool = True,
    review: Callable[[Sequence[Task], Sequence[Done]], None] | None = None,
) -> Run:
    """`review` may amend the parts' results before they are joined."""
    validate(options)
    started = timestamp()
    index, count = resources.shard or (1, 1)

    def share(checks: Sequence[Check]) -> list[Task]:
        return planner(checks, options)[index - 1 :: count]

    # An adapter file's checks are known only once a worker has run it.
    tasks = None if target.kind == "adapter" else share(builtin_checks(target))
    with resources.pool(target, options, 2 if tasks is None else len(tasks)) as pool:
        ready = pool.ready()
        tasks = share(ready.checks) if tasks is None else tasks
        resources.progress.start(target.label, len(tasks))
        answers = pool.run(tasks, resources.progress)
        if review and not pool.interrupted:
            review(tasks, answers)
        results = join_parts(replace(done.result, place=index - 1 + n * count) for n, done in enumerate(answers))
        if digests:
            _add_digests(pool, list({task.check.id: task.check for task in tasks}.values()), results, answers)
    checks = ready.checks if target.kind == "adapter" else builtin_checks(target)
    run = Run(
        target=target.record(),
        environment=ready.environment,
        # A shard cannot tell whether another one answered what was asked for by name. The merge does.
        results=results if resources.shard else demand_named(results, options),
        started=started,
        options=options,
        shard=resources.shard,
        left_out=left_out(checks, planner(checks, options)),
    )
    if pool.interrupted:
        raise Interrupted(run)
    return run


def not_reached(like: Run, target: Target) -> Run:
    """The run of a target that Ctrl-C came before."""
    results = [
        Result(
            check=r.check,
            method=r.method,
            path=r.path,
            dtype=r.dtype,
            arithmetic=r.arithmetic,
            verdict="error",
            reason=INTERRUPTED,
        )
        for r in like.results
    ]
    return replace(like, target=target.record(), results=results)
