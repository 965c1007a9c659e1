PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
FOLDERS := oracles sweeps fixtures reports harness

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[all]'
	touch $@

demo: install
	.venv/bin/seamproof demo

test: install
	.venv/bin/pytest -n 2 --dist worksteal

# The folders install as seamproof.FOLDER, so mypy sees the checkout through a link of that name.
lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && ln -s "$(CURDIR)" "$$view/seamproof" && cd "$$view" && \
	"$(BIN)/mypy" --config-file seamproof/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		--explicit-package-bases $(FOLDERS:%=-p seamproof.%)
