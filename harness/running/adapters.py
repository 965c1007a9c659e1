"""Running a user's adapter file."""

import os
import runpy
from pathlib import Path

from ..adapter import AdapterCheck
from ..errors import SeamproofError, describe
from ..loading.own_tree import keep_to
from ..targets.target import Target
from ..targets.trees import Tree


def load_adapter(target: Target) -> dict[str, AdapterCheck]:
    """The file's checks by id. It can import the modules beside it, and those of its project."""
    file, tree = Path(target.location), Tree(target)
    keep_to(tree, [file])
    # A relative path must not lead to another copy's settings either.
    if other := tree.other_copy(Path.cwd()):
        os.chdir(own if (own := tree.root / Path.cwd().relative_to(other)).is_dir() else tree.root)
    try:
        checks = runpy.run_path(str(file), run_name="seamproof_adapter").get("CHECKS")
    except Exception as error:
        raise SeamproofError(f"{file.name} does not load: {describe(error)}; fix that and run again") from None
    if not (isinstance(checks, list | tuple) and checks and all(isinstance(check, AdapterCheck) for check in checks)):
        raise SeamproofError(f"{file.name} must set CHECKS to a list of checks made with seamproof.harness.adapter")
    by_id = {check._declaration.id: check for check in checks}
    if len(by_id) < len(checks):
        raise SeamproofError(f"two checks in {file.name} have the same name; rename one")
    return by_id
