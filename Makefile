PYTHON ?= python$(shell cat .python-version)
# To choose a release or a build: make demo TORCH='torch==2.16.0 torchvision==0.29.2'
TORCH ?= torch
# `make test MARKERS=` also runs the slow tests, which need Slurm, Chromium or real data.
MARKERS ?= not (cluster or browser or real_data)
BIN := .venv/bin

.PHONY: demo test lint golden benchmark

demo: .venv/installed
	$(BIN)/uda-bench compare --pairs fonts-optdigits --seeds 1 \
		--methods source-only,se,dwt,dwt-mec,dwt-mec-mt,target-only

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 -m '$(MARKERS)'

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

golden: .venv/installed
	$(BIN)/python -m tests.golden.update

benchmark: .venv/installed
	mkdir -p results/runs
	$(BIN)/pytest benchmarks --benchmark-columns=median,iqr,rounds --benchmark-time-unit=ms \
		--benchmark-max-time=0.5 --benchmark-json=results/runs/timings.json

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(TORCH) --editable '.[dev]'
	touch $@
