PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check -c constraints.txt

.PHONY: install install-dev run test lint benchmark cached-scores reference

install: .venv/.run

install-dev: .venv/.dev

run: install
	$(BIN)/fairlens serve $(ARGS)

# Two workers of one thread each beat one of two. With three, a server's model gets too few turns.
test: .venv/.dev .venv/.browser
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PAIRS ?= builtin:en
DATA_OPTION = $(if $(DATA),--data-dir $(DATA))
benchmark: .venv/.dev .venv/.browser
	$(BIN)/python benchmarks/scoring.py $(PAIRS)
	$(BIN)/python benchmarks/generation.py
	$(BIN)/python benchmarks/evaluation.py $(DATA_OPTION)
	$(BIN)/python benchmarks/verdict.py
	$(BIN)/python benchmarks/steering.py
	$(BIN)/python benchmarks/repair.py
	$(BIN)/python benchmarks/tracing.py
	$(BIN)/python benchmarks/discovery.py speed
	$(BIN)/python benchmarks/behaviour.py
	$(BIN)/python benchmarks/decisions_memory.py
	$(BIN)/python benchmarks/replies.py
	$(BIN)/python benchmarks/endpoint.py
	$(BIN)/python benchmarks/mqar.py $(DATA_OPTION)
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/export.py
	$(BIN)/python benchmarks/memory.py $(DATA_OPTION)
	$(BIN)/python benchmarks/token_check.py
	$(BIN)/python benchmarks/explore.py
	$(BIN)/python benchmarks/first_estimate.py
	$(BIN)/python benchmarks/neuron_tab.py
	$(BIN)/python benchmarks/crowd.py --alone
	$(BIN)/python benchmarks/crowd.py --visitors 100 --rounds 4
	$(BIN)/python benchmarks/crowd.py --visitors 100 --same-pair

reference: .venv/.run
	$(BIN)/python docs/make_reference.py

cached-scores: .venv/.run
	$(BIN)/python -m fairlens.operations.precompute

OLD_PYTHON := FairLens needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.12
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("$(OLD_PYTHON)")'
	$(PYTHON) -m venv .venv

# PyTorch comes first, since it is what a machine may have no build of. One that is there is kept.
TORCH := $(shell grep '^torch' requirements.txt)
NO_TORCH := If pip found no $(TORCH): it has no build for Intel Macs, macOS before 11, Linux with \
	glibc before 2.28, or a Python newer than it. There, use the Dockerfile (see docs/hosting.md), \
	or delete .venv and name another Python, as in: make run PYTHON=python3.12
.venv/.torch: | $(BIN)/pip
	@$(PIP) '$(TORCH)' || { echo '$(NO_TORCH)' >&2; exit 1; }
	touch $@

.venv/.run: pyproject.toml requirements.txt constraints.txt | .venv/.torch
	$(PIP) -e .
	touch $@

.venv/.dev: pyproject.toml requirements.txt constraints.txt | .venv/.torch
	$(PIP) -e '.[dev]'
	touch $@ .venv/.run

# The browser tests use the system's Chromium or Chrome, or else Playwright's own.
.venv/.browser: | .venv/.dev
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium
	touch $@
