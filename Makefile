PYTHON ?= python3
CONSTRAINTS ?= constraints.txt
EXTRAS ?= all
BIN := $(CURDIR)/.venv/bin
FOLDERS := oracles sweeps fixtures reports harness
SITE_PACKAGES := import sysconfig; print(sysconfig.get_path("platlib"))

# With WHEELS=folder, pip uses that folder and no index, both to install and to fetch releases.
ifdef WHEELS
export PIP_NO_INDEX := 1
export PIP_FIND_LINKS := $(abspath $(WHEELS))
endif

.PHONY: install demo test test-fast lint bench evidence gpu-evidence

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv $(VENV_FLAGS) .venv
# --system-site-packages gives the base interpreter's packages. Where PYTHON is itself a venv, its own are meant.
ifneq ($(filter --system-site-packages,$(VENV_FLAGS)),)
	$(PYTHON) -c '$(SITE_PACKAGES)' > "$$(.venv/bin/python -c '$(SITE_PACKAGES)')/parent.pth"
endif
	.venv/bin/python -m pip install --quiet $(CONSTRAINTS:%=--constraint %) --editable '.$(EXTRAS:%=[%])'
	touch $@

demo: install
	.venv/bin/seamproof demo

# The tests start hundreds of processes, and where Python is told to write no bytecode, each would compile the source.
test: install
	.venv/bin/python -m compileall -q $(FOLDERS)
	.venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-fast: install
	.venv/bin/pytest -m fast

# The folders install as seamproof.FOLDER, so mypy sees the checkout through a link of that name.
lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && ln -s "$(CURDIR)" "$$view/seamproof" && cd "$$view" && \
	"$(BIN)/mypy" --config-file seamproof/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		--explicit-package-bases $(FOLDERS:%=-p seamproof.%)

bench: install
	.venv/bin/python benchmarks/grid.py
	.venv/bin/python benchmarks/seams.py
	.venv/bin/python benchmarks/engine.py --release
	.venv/bin/python benchmarks/reuse.py
	.venv/bin/python benchmarks/locating.py
	.venv/bin/python benchmarks/peer/compare.py

evidence: install
	.venv/bin/python scripts/evidence.py founding-faults releases earlier-releases mimi mutants locating
	.venv/bin/python scripts/founding_figures.py

gpu-evidence: install
	.venv/bin/python scripts/gpu_evidence.py --weights "$(WEIGHTS)" $(FLAGS) $(PARTS)
