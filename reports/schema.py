"""The JSON Schema of result.json. `python -m seamproof.reports.schema` prints it."""

import msgspec

from .files import to_json
from .model import Run


def result_schema() -> str:
    schema = msgspec.json.schema(Run)
    schema["$defs"]["Run"]["required"].insert(0, "format")
    return to_json({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "seamproof result", **schema})


if __name__ == "__main__":
    print(result_schema(), end="")
