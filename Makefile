# Each target does its own set-up: a virtual environment with the package and its tools.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
TORCH_TESTS := tests/xla_ext/frontends/torch

export PJRT_DEVICE ?= CPU
# The tests start many processes, which would each compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint slow demo conformance fuzz vendors stacks bench sanitize

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.layers

# Every test, the large ones too, on the machine code that XLA usually makes.
slow: $(INSTALLED)
	USUAL_CODEGEN=1 $(BIN)/pytest -n 2 --dist worksteal -m ''

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

conformance: $(INSTALLED)
	$(BIN)/python -m tests.conformance.op_db
	$(BIN)/python -m tests.conformance.composition
	$(BIN)/python -m tests.conformance.jax_harnesses

fuzz: $(INSTALLED)
	$(BIN)/python -m tests.fuzz.integers
	USUAL_CODEGEN=1 XLA_EXT_BACKEND=tenstorrent $(BIN)/python -m tests.fuzz.integers --programs 1000
	$(BIN)/python -m tests.fuzz.float64
	XLA_EXT_ENABLE=float64_pairs $(BIN)/python -m tests.fuzz.float64
	$(BIN)/python -m tests.fuzz.sequences

# VENDORS=--help lists the options.
vendors: $(INSTALLED)
	$(BIN)/python -m tests.vendors $(VENDORS)

# The vendors' versions, each in an environment of its own, with the install that the manual gives.
STACKS := torch-2.8 jaxlib-0.7.1
JAX_STACKS := jax-on-3.11 jax-on-3.12 jax-on-3.13
.PHONY: $(STACKS) $(JAX_STACKS)
stacks: $(STACKS) $(JAX_STACKS)
torch-2.8: PACKAGES := 'torch==2.8.*' 'torch_xla==2.8.*' 'jax==0.10.*'
jaxlib-0.7.1: PACKAGES := 'torch==2.9.*' 'torch_xla==2.9.*' jax==0.7.1 jaxlib==0.7.1
$(STACKS): $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/$@
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/$@ $(PACKAGES) \
		numpy protobuf tqdm xla-cpu-pjrt hypothesis pytest pytest-xdist
	$(BIN)/uv pip install --quiet --python build/$@ --no-deps --editable .
	XLA_EXT_DOWNCAST=1 build/$@/bin/xla-ext doctor
	XLA_STABLEHLO_COMPILE=1 XLA_FLAGS=--xla_backend_optimization_level=0 build/$@/bin/xla-ext verify --backend tenstorrent
	build/$@/bin/pytest -n 2 tests/lowering/hlo/test_stablehlo.py tests/xla_ext/runtime \
		tests/xla_ext/frontends/jax $(TORCH_TESTS)/test_exact_or_refused.py

# JAX alone. conda-forge's Python has no os.memfd_create.
jax-on-3.11: INTERPRETER := 3.11
jax-on-3.11: JAX := 'jax==0.9.*'
jax-on-3.12: INTERPRETER := build/conda-forge/bin/python
jax-on-3.12: JAX := 'jax==0.11.*'
jax-on-3.12: build/conda-forge
jax-on-3.13: INTERPRETER := 3.13
jax-on-3.13: JAX := jax
jax-on-3.13: HARNESS_STEP := 1
HARNESS_STEP := 20
$(JAX_STACKS): $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) build/$@
	$(BIN)/uv pip install --quiet --python build/$@ numpy protobuf tqdm xla-cpu-pjrt==0.0.1 $(JAX)
	$(BIN)/uv pip install --quiet --python build/$@ --no-deps --editable .
	XLA_EXT_DOWNCAST=1 build/$@/bin/xla-ext doctor
	$(BIN)/uv pip install --quiet --python build/$@ absl-py pytest
	build/$@/bin/pytest --noconftest -m 'not slow' -k 'not older' \
		$(addprefix tests/xla_ext/frontends/jax/test_,compare.py programs.py)
	build/$@/bin/python -m tests.conformance.jax_harnesses --every $(HARNESS_STEP)

build/conda-forge:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge python=3.12

# BENCH=--quick for a short run.
bench: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(VENV) --requirement pyproject.toml --extra bench
	$(BIN)/python -m bench.speed $(BENCH)
	$(BIN)/python -m bench.float64_speed

# The interposer with a sanitizer. A C program drives it for leaks and races, as Python never frees
# all, and the frameworks' own locks cannot be seen. Then a copy of the tree runs its tests on it.
SOURCES := xla_ext/_runtime/interposer/src
.PHONY: sanitize-address sanitize-thread
sanitize: sanitize-address sanitize-thread
	rm -rf build/$@ && mkdir build/$@
	cp -r _xla_ext_*.py bench lowering pyproject.toml tests xla_ext build/$@
	cp build/sanitize-address.so build/$@/$(dir $(SOURCES))libinterposer.*.so
	cd build/$@ && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/pytest -n 2 -k 'not memory_stays_flat and not random_programs and not table_s_worth' \
		tests/xla_ext/runtime/test_buffers.py tests/lowering/passes/sparse/test_stored_rows.py \
		$(TORCH_TESTS)/failures/test_reads.py $(addprefix $(TORCH_TESTS)/test_,exact_or_refused.py hardening.py)
sanitize-address: export SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize-thread: export SANITIZERS := -fsanitize=thread
sanitize-address sanitize-thread: $(INSTALLED)
	mkdir -p build && echo $(abspath $(BIN))/python > build/$@.so.python
	$(CXX) -std=c++17 -g -O1 $$SANITIZERS -shared -fPIC -fvisibility=hidden -I$(SOURCES) \
		-isystem $(VENV)/lib/python*/site-packages/xla_plugins/xla_cpu_pjrt/include \
		$(SOURCES)/*/*.cc -o build/$@.so
	INTERPOSER=$(abspath build/$@.so) TSAN_OPTIONS=ignore_noninstrumented_modules=1 \
		$(BIN)/pytest tests/xla_ext/runtime/test_stand_alone.py -k c_program

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(INSTALLED): $(BIN)/uv pyproject.toml setup.py $(wildcard $(SOURCES)/*/* xla_ext/*/*/*.c)
	STRICT_BUILD=1 $(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode \
		--reinstall-package xla-ext --editable '.[dev]'
	@# torch_xla's wheel has an older copy of the same files.
	$(BIN)/uv pip install --quiet --python $(VENV) --reinstall-package torchax torchax
	touch $@
