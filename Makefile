PYTHON ?= python3
BIN := .venv/bin
# Files or folders of .tflite models to measure on. By default the bundled examples.
MODELS ?=

.PHONY: install demo test lint benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev .cache/peer/installed
	$(BIN)/python -m benchmarks.quality $(MODELS)
	$(BIN)/python -m benchmarks.service $(MODELS)
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.load
	$(BIN)/python -m benchmarks.page $(MODELS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch .venv/installed $@

# The peer is 285 MB, so only the benchmarks install it.
.cache/peer/installed:
	$(PYTHON) -m venv .cache/peer
	.cache/peer/bin/python -m pip install -q litert-converter==0.5.0
	touch $@
