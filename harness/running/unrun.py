"""What a change does to the audio's path that no check ran: statements, and settings of deploy files."""

import ast
import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from ..loading.probes import ANY_FUNCTION, statements
from ..targets.target import Target
from .messages import Done

# More changed files than this are another release, and following them would double the time of a comparison.
MOST_FILES = 150
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
Key = tuple[str, ...]


def _changed_files(earlier: Target, last: Target, pattern: str) -> Iterator[tuple[str, bytes, bytes]]:
    """Each by its path from the package's parent, with its content before and after."""
    old, new = Path(earlier.location), Path(last.location)
    for file in sorted(filter(Path.is_file, new.rglob(pattern))):
        before = old / file.relative_to(new)
        if (after := file.read_bytes()) != (text := before.read_bytes() if before.is_file() else b""):
            yield file.relative_to(new.parent).as_posix(), text, after


def _own_code(statement: ast.stmt) -> str:
    """Without the statements that it holds, and whatever its layout is."""
    parts = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    flat = (each for part in parts for each in (part if isinstance(part, list) else [part]))
    return repr([type(statement), *(ast.dump(each) if isinstance(each, ast.AST) else each for each in flat)])


def changed_lines(earlier: Target, last: Target) -> dict[str, list[int]]:
    """By file, the first line of each statement in a function that is new or differs."""
    found: dict[str, list[int]] = {}
    comparable = earlier.engine == last.engine and not {earlier.kind, last.kind} & {"reference", "adapter"}
    files = list(_changed_files(earlier, last, "*.py")) if comparable else []
    for name, before, after in files if len(files) <= MOST_FILES else ():
        with suppress(SyntaxError, ValueError):
            old, new = statements(ast.parse(before)), statements(ast.parse(after))
            matcher = difflib.SequenceMatcher(None, list(map(_own_code, old)), list(map(_own_code, new)), False)
            spans = (new[start:stop] for how, *_, start, stop in matcher.get_opcodes() if how != "equal")
            if lines := sorted({each.lineno for span in spans for each in span}):
                found[name] = lines
    return found


def _settings(node: yaml.Node | None, key: Key = ()) -> Iterator[tuple[Key, str, int]]:
    """Each value with its line. A list of plain values is one."""
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield from _settings(value, (*key, str(name.value)))
    elif isinstance(node, yaml.SequenceNode) and any(isinstance(each, yaml.MappingNode) for each in node.value):
        for number, each in enumerate(node.value):
            yield from _settings(each, (*key, str(number)))
    elif node:
        values = node.value if isinstance(node.value, list) else [node]
        yield key, repr([str(each.value) for each in values]), node.start_mark.line + 1


def _unread(earlier: Target, last: Target, answers: Sequence[Done]) -> Iterator[tuple[str, str, int]]:
    """A setting is read if an engine was started from its file, on CUDA's section, and the code has its name."""
    started, offered = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for result in (answer.result for answer in answers):
        for table, field in ((started, "deploys"), (offered, "deploys"), (offered, "other_deploys")):
            for name in str(result.setup.get(field, "")).split(", "):
                table[name].add(result.check.partition("/")[0])
    files = [each for each in _changed_files(earlier, last, "*.yaml") if Path(each[0]).name in offered]
    code = b"".join(file.read_bytes() for file in Path(last.location).rglob("*.py")) if files else b""
    for name, before, after in files:
        with suppress(yaml.YAMLError):
            old = {(key, value) for key, value, _ in _settings(yaml.compose(before))}
            for key, value, line in _settings(yaml.compose(after)):
                elsewhere = key[:1] == ("platforms",) and key[1:2] != ("cuda",)
                unknown = "extra" in key and key[-1].encode() not in code
                if (key, value) not in old and (elsewhere or unknown or Path(name).name not in started):
                    yield from ((model, name, line) for model in offered[Path(name).name])


def not_run(
    earlier: Target, last: Target, changed: dict[str, list[int]], answers: Sequence[Done]
) -> dict[str, list[str]]:
    """By model, as FILE:LINE. A file is on a model's path if its checks ran any of it, or if it bears its name."""
    ran = {each for answer in answers for each in answer.ran or ()}
    found = defaultdict[str, set[tuple[str, int]]](set)
    for answer in answers:
        # A result that was reused from a run without probes may have run anything.
        if not answer.result.cases or (
            answer.ran is None and not (answer.result.reused or "").startswith(earlier.label)
        ):
            continue
        model = answer.result.check.partition("/")[0]
        for file, lines in changed.items():
            named = model.replace("-", "_") in Path(file).with_suffix("").parts
            if named or (file, ANY_FUNCTION) in (answer.ran or ()):
                found[model] |= {(file, line) for line in lines} - ran
    for model, file, line in _unread(earlier, last, answers) if last.kind not in ("reference", "adapter") else ():
        found[model].add((file, line))
    return {model: [f"{file}:{line}" for file, line in sorted(own)] for model, own in sorted(found.items()) if own}
