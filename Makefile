PYTHON ?= python3
BIN := .venv/bin
# Files or folders of models to measure on. By default the bundled examples.
MODELS ?=
LOWEST_TESTS := $(addprefix tests/,test_service.py test_settings.py test_cli.py test_diffs.py test_devices.py test_format.py \
	test_fleet.py onnx/test_comparison.py)

.PHONY: install litertjs tpu demo test test-extras test-lowest lint benchmark benchmark-forms benchmark-onnx

install: .venv/installed

# LiteRT.js, with which the page measures a result in a browser. It needs npm.
litertjs: node_modules/installed

# The TensorFlow that has the TPU passes. It needs Python 3.11: make tpu PYTHON=python3.11
tpu: .cache/tpu/installed
	@echo "export GRAPHOPT_TPU_PYTHON=$(CURDIR)/.cache/tpu/bin/python"

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-extras: .cache/extras/installed
	GRAPHOPT_TEST_EXTRAS=1 .cache/extras/bin/pytest -q -n auto --maxprocesses 4 tests/extras

# The tests that reach each dependency, on the lowest versions that pyproject.toml declares.
test-lowest: .cache/lowest/installed
	.cache/lowest/bin/pytest -q -n auto --maxprocesses 4 $(LOWEST_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev .cache/extras/installed
	$(BIN)/python -m benchmarks.quality $(MODELS)
	$(BIN)/python -m benchmarks.full_size $(MODELS)
	$(BIN)/python -m benchmarks.service $(MODELS)
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.load
	$(BIN)/python -m benchmarks.page $(MODELS)
	$(BIN)/python -m benchmarks.quantization $(MODELS)

# DECODERS is a folder that benchmarks/export_decoders.py has filled.
benchmark-forms: .venv/installed-dev
	$(BIN)/python -m benchmarks.sizes $(MODELS)
	$(BIN)/python -m benchmarks.streaming $(DECODERS)

benchmark-onnx: .venv/installed-dev .cache/onnx2tf/bin/onnx2tf
	$(BIN)/python -m benchmarks.from_onnx $(MODELS)

# The key that docker compose gives the service.
.env:
	umask 077 && echo "GRAPHOPT_API_KEYS=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(24))')" > $@
	@echo "Your API key is in .env."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch .venv/installed $@

node_modules/installed: package.json
	npm install --silent --ignore-scripts
	touch $@

# The extras and the benchmarks' peers are over 2 GB and hold LiteRT and pydantic back, so they have their own environment.
.cache/extras/installed: pyproject.toml constraints-extras.txt
	$(PYTHON) -m venv .cache/extras
	.cache/extras/bin/python -m pip install -q -c constraints-extras.txt \
		-e '.[micro,ethos-u,mlir,tensorflow]' ai-edge-quantizer hypothesis jax psutil pytest pytest-xdist
	touch $@

.cache/tpu/installed:
	$(PYTHON) -m venv --clear .cache/tpu
	.cache/tpu/bin/python -m pip install -q tensorflow-cpu==2.15.1
	touch $@

.cache/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .cache/lowest
	sed -nE 's/^ *"([a-z0-9-]+)(\[.*\])?[>~]=([0-9.]+)",$$/\1==\3/p' pyproject.toml > .cache/lowest/constraints.txt
	.cache/lowest/bin/python -m pip install -q -c .cache/lowest/constraints.txt -e '.[onnx]' hypothesis psutil pytest pytest-xdist
	touch $@

# It needs Python 3.12: make benchmark-onnx PYTHON=python3.12
.cache/onnx2tf/bin/onnx2tf:
	$(PYTHON) -m venv .cache/onnx2tf
	.cache/onnx2tf/bin/python -m pip install -q onnx2tf==2.6.9
