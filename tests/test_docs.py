"""The commands in the README and docs run, and their links lead somewhere."""

import re
import subprocess

import pytest

from support import ROOT, with_seamproof

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


def script(block):
    """The block, with each line that ends in `# exit N` made to demand that status."""
    return re.sub(r"^(.*?) +# exit (\d)$", r'status=0; \1 || status=$?; [ "$status" = \2 ]', block, flags=re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in page.read_text()], ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path):
    for language, title, block in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).write_text(block)
        elif language == "sh":
            done = subprocess.run(
                ["bash", "-ec", script(block)], cwd=tmp_path, env=with_seamproof(), capture_output=True, text=True
            )
            assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"


def test_a_wrong_exit_status_fails_a_block():
    statuses = [
        subprocess.run(["bash", "-ec", script(f"{command}  # exit 1\ntrue")]).returncode
        for command in ("false", "true")
    ]
    assert statuses == [0, 1]


def test_links_and_make_targets_exist():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    for page in PAGES:
        text = page.read_text()
        assert not [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()], (
            page
        )
        assert set(re.findall(r"(?:`|^)make ([a-z-]+)", text, re.MULTILINE)) <= targets, page
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
