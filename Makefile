# Each target does its own set-up: a virtual environment with the package and its tools.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

export PJRT_DEVICE ?= CPU

.PHONY: test lint demo conformance fuzz bench

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

conformance: $(INSTALLED)
	$(BIN)/python -m bench.conformance

fuzz: $(INSTALLED)
	$(BIN)/python -m bench.fuzz

# BENCH=--quick for a short run.
bench: $(INSTALLED)
	$(BIN)/python -m bench.speed $(BENCH)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(INSTALLED): $(BIN)/uv pyproject.toml setup.py $(wildcard xla_ext/interposer/src/*)
	STRICT_BUILD=1 $(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode \
		--reinstall-package xla-ext --editable '.[dev]'
	touch $@
