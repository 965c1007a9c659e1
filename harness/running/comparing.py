"""Running targets one after another, with the last held against the one before it on the same cases."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from ...reports.changes import newly_unchecked
from ...reports.model import Options, Run
from ..checks import Check
from ..engines.vllm_omni.checks import COVERAGE, engine_checks
from ..loading.layout import pipeline_files
from ..targets.declarations import model_of
from ..targets.target import Target
from .messages import Done, Task
from .plan import plan, require_known
from .run import Resources, checks_of, run_target
from .standing import Standing
from .unrun import changed_lines, not_run


def question(task: Task, answer: Done) -> Task:
    """The task that asks the earlier code about an answer's suspects."""
    return replace(task, goal="weigh", cases=[suspect.case for suspect in answer.suspects], against=None, mutant=None)


def settle(answer: Done, reply: Done | None, earlier: str) -> None:
    """Mark the answer's findings by what `earlier` made of its suspects. With no reply, they are all novel."""
    standing, accounts = Standing(), dict(enumerate(reply.accounts if reply else ()))
    if reply and reply.result.verdict == "error":
        answer.result.reason = f"its failing cases could not be run on {earlier}: {reply.result.reason}"
    for number, suspect in enumerate(answer.suspects):
        if number not in accounts:
            standing.novel.update(suspect.account)
        elif (account := accounts[number]) is None:
            standing.condemn(suspect.account, suspect.witnesses.__getitem__)
        else:
            standing.weigh(suspect.account, account, suspect.rank, suspect.witnesses.__getitem__)
    standing.mark(answer.result.findings)


def _ask_earlier(
    earlier: Target, before: Run, resources: Resources, tasks: Sequence[Task], answers: Sequence[Done]
) -> None:
    """Run the earlier target on the failing cases that its ledger lacks, and mark the findings in `answers`."""
    # A check that did not finish there has no verdict to be held against, and the run says so already.
    broken = {result.check for result in before.results if result.unfinished}
    doubted = [(task, answer) for task, answer in zip(tasks, answers, strict=True) if answer.suspects]
    if not doubted:
        return
    with resources.pool(earlier, before.options, 1) as pool:
        declared = {check.id: check for check in pool.ready().checks or checks_of(earlier)}
        for task, answer in doubted:
            reply = None
            if task.check.id not in broken and _has(declared.get(task.check.id), task):
                (reply,) = pool.run([replace(question(task, answer), check=declared[task.check.id])])
            settle(answer, reply, earlier.label)


def _has(check: Check | None, task: Task) -> bool:
    return check is not None and any(each.name == task.method and task.path in each.paths for each in check.methods)


def _newly_unchecked(earlier: Target, last: Target, after: Run, resources: Resources) -> list[str]:
    """A new pipeline is named whichever checks were chosen, so the check that lists them is run if it was not."""
    if any(r.check == COVERAGE.id for r in after.results) or pipeline_files(earlier) == pipeline_files(last):
        return []
    options = Options(device="cpu", imports=after.options.imports)
    task, alone = (
        Task(check=COVERAGE, method="trace"),
        Resources(scratch=resources.scratch, timeout_seconds=resources.timeout_seconds),
    )
    old, new = (run_target(target, options, alone, lambda checks, options: [task]) for target in (earlier, last))
    return newly_unchecked(replace(new, earlier=[old]))


def run_in_turn(targets: Sequence[Target], options: Options, resources: Resources) -> Iterator[Run]:
    """Each target's run, as it ends."""
    *others, last = targets
    if not others:
        yield run_target(last, options, resources)
        return
    if options.allow_removed:
        remedy = "--allow-removed takes a check or a model from `seamproof list`"
        require_known(options.allow_removed, checks_of(others[-1]), remedy)
    # A model that only some of the targets declare is a skip on the others.
    models = sorted({model_of(file) for target in targets for file in target.declarations})
    declared = [check for model in models for check in engine_checks(model)]

    def planned(checks: Sequence[Check], options: Options, **roles: str) -> list[Task]:
        absent = [check for check in declared if check.id not in {each.id for each in checks}]
        return [replace(task, **roles) for task in plan([*checks, *absent], options)]

    for target in others[:-1]:
        yield run_target(target, options, resources, planned)
    ledgers = tempfile.mkdtemp(dir=resources.scratch)

    yield (before := run_target(others[-1], options, resources, partial(planned, ledger=ledgers)))
    changed, answered = changed_lines(others[-1], last), list[Done]()

    def review(tasks: Sequence[Task], answers: Sequence[Done]) -> None:
        answered.extend(answers)
        _ask_earlier(others[-1], before, resources, tasks, answers)

    probing = dataclasses.replace(resources, changed=changed)
    after = run_target(last, options, probing, partial(planned, against=ledgers), review=review)
    yield replace(
        after,
        unchecked_pipelines=_newly_unchecked(others[-1], last, after, resources),
        # A shard cannot tell what the others ran.
        not_run={} if resources.shard else not_run(others[-1], last, changed, answered),
    )
