"""Running a user's adapter file."""

import runpy
import sys
from pathlib import Path

from ..adapter import AdapterCheck
from ..errors import SeamproofError, describe


def load_adapter(file: Path) -> dict[str, AdapterCheck]:
    """The file's checks by id. As for a script, modules beside it can be imported."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(file.parent))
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
