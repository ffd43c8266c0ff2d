# Each target does its own set-up: a virtual environment with the package and its tools.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

export PJRT_DEVICE ?= CPU

.PHONY: test lint demo conformance fuzz bench sanitize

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

# A copy of the tree with the interposer under AddressSanitizer. Python itself never frees all, so
# leaks are left to the test that memory stays flat.
SANITIZED := build/sanitize
sanitize: $(INSTALLED)
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r _xla_ext_inherited.py bench lowering pyproject.toml tests xla_ext $(SANITIZED)
	$(CC) -std=c11 -D_GNU_SOURCE -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all \
		-shared -fPIC -fvisibility=hidden xla_ext/interposer/src/*.c \
		-isystem $(VENV)/lib/python*/site-packages/xla_plugins/xla_cpu_pjrt/include \
		-o $(SANITIZED)/xla_ext/interposer/libinterposer.*.so
	cd $(SANITIZED) && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/pytest -n 2 -k 'not memory_stays_flat and not random_programs' \
		$(addprefix tests/xla_ext/test_,buffers.py exact_or_refused.py hardening.py)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(INSTALLED): $(BIN)/uv pyproject.toml setup.py $(wildcard xla_ext/interposer/src/*)
	STRICT_BUILD=1 $(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode \
		--reinstall-package xla-ext --editable '.[dev]'
	touch $@
