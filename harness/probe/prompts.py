"""What to ask a server to say."""

import re
from pathlib import Path

from ...reports.files import read_text
from ..errors import SeamproofError
from .families import Mode

MAX_PROMPTS, MAX_PROMPT_CHARACTERS = 1000, 20_000

# Their lengths differ, so that requests end at different times and a new one starts beside others in mid-stream.
_SENTENCES = (
    "Good morning.",
    "The ferry leaves the harbour at dawn, and it comes back when the tide has turned.",
    "Please close the window before you go.",
    "She packed a map, a torch and some bread, walked up the hill behind the farm, and waited there for the fog "
    "to lift from the valley.",
    "Is this seat taken?",
    "A small brown dog ran across the square and hid under the fruit stall.",
    "When the rain had stopped, the children went out to look at the river, which had risen over the path and "
    "carried off the wooden bridge that their grandfather built.",
    "Thank you, that will be all for today.",
)
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1b-\x1f]")


def builtin_prompts(mode: Mode) -> list[str]:
    """A chat model answers its prompt, so it has to be asked to read."""
    return [f"Read this aloud, and say nothing else: {text}" if mode == "chat" else text for text in _SENTENCES]


def read_prompts(path: Path) -> list[str]:
    """One prompt a line, sent as it is written."""
    prompts = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path)), 1):
        if _CONTROL.search(line):
            raise SeamproofError(f"{path}, line {number}, holds control characters; save it as plain UTF-8 text")
        if len(line) > MAX_PROMPT_CHARACTERS:
            raise SeamproofError(f"{path}, line {number}, is over {MAX_PROMPT_CHARACTERS:,} characters; split it")
        # Joined files have a byte-order mark in the middle, and DOS editors end a file with Ctrl-Z.
        if prompt := line.strip("\ufeff\x1a").strip():
            prompts.append(prompt)
    if not 1 <= len(prompts) <= MAX_PROMPTS:
        raise SeamproofError(f"{path} holds {len(prompts):,} prompts; give it from 1 to {MAX_PROMPTS:,}, one a line")
    return prompts
