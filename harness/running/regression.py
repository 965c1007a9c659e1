"""The pytest file that a finding in an adapter file comes with."""

import os
import pprint
import tempfile
from pathlib import Path
from textwrap import indent

from ...reports.files import sha256_of
from ...reports.model import Finding
from ..core.sweep import Job
from .messages import Task

_TEST = '''\
"""The smallest case of seamproof's finding {id} ({kinds}). It passes once that is mended."""

from seamproof.harness.testing import replay

# It is looked for in each folder above this file.
ADAPTER = {adapter!r}
CASE = (
{case}
)


def test_finding_{id}():
    replay(ADAPTER, {check!r}, CASE, beside=__file__, {options})
'''


def _adapter(job: Job, scratch: Path) -> str:
    """From the top of its project, or from as far above that as it takes to be above the run's folder too."""
    target = job.source.target
    file = Path(target.location)
    top = Path(target.root or file.parent)
    at_a_revision = target.label != file.name
    return str(file.relative_to(top if at_a_revision else os.path.commonpath([top, scratch.resolve()])))


def save_test(finding: Finding, task: Task, job: Job, scratch: Path) -> None:
    """Adds the file to the finding's evidence."""
    arithmetic = None if task.arithmetic == "native" else task.arithmetic
    options = {"method": task.method, "dtype": task.dtype, "arithmetic": arithmetic, "min_snr": job.min_snr_db}
    text = _TEST.format(
        id=finding.id,
        kinds=", ".join(finding.kinds),
        adapter=_adapter(job, scratch),
        case=indent(pprint.pformat(finding.case, width=116, compact=True, sort_dicts=False), "    "),
        check=task.check.id,
        options=", ".join(f"{name}={value!r}" for name, value in options.items() if value),
    )
    finding.folder = finding.folder or tempfile.mkdtemp(dir=scratch)
    (file := Path(finding.folder, f"test_{finding.id}.py")).write_text(text, encoding="utf-8")
    finding.files[file.name] = sha256_of(file)
