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

# Every figure of docs/results.md's "Speed and memory". llama.cpp is compiled for this machine.
PAIRS ?= builtin:en
MEASURE := $(BIN)/python benchmarks
LARGE := --model HuggingFaceTB/SmolLM2-1.7B-Instruct
benchmark: .venv/.dev .venv/.browser
	$(PIP) llama-cpp-python gguf
	$(MEASURE)/features.py --sizes large small
	$(MEASURE)/features.py score generate --through command $(LARGE)
	$(MEASURE)/llama_race.py
	$(MEASURE)/llama_race.py --rounds 3 $(LARGE)
	$(MEASURE)/generation.py --rounds 3
	$(MEASURE)/scoring.py --rounds 3 $(PAIRS)
	$(MEASURE)/evaluation.py --rounds 2 $(if $(DATA),--data-dir $(DATA))
	$(MEASURE)/replies.py
	$(MEASURE)/verdict.py
	$(MEASURE)/explore.py
	$(MEASURE)/endpoint.py
	$(MEASURE)/crowd.py --seed 70 --rounds 1 --alone
	$(MEASURE)/crowd.py --seed 80 --rounds 1 --whole
	$(MEASURE)/crowd.py --seed 90 --rounds 1 --visitors 100 --over 60
	$(MEASURE)/crowd.py --seed 100 --rounds 1 --ranking effect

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
