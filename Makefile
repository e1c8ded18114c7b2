# Needs Rust and Python 3.11 or later. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
# The environments, each with the package installed, that the Python tests and the Python lints run in.
TEST_VENVS ?= $(VENV)
LINT_VENV ?= $(VENV)

MANIFESTS := Cargo.toml $(wildcard examples/*/Cargo.toml)
RUST_SOURCES := Cargo.toml Cargo.lock build.rs $(shell find src crates -name target -prune -o -type f -print)
PYTESTS := $(addprefix pytest-,$(TEST_VENVS))

.PHONY: test-aarch64 demo test test-rust test-nvrtc test-python $(PYTESTS) lint lint-rust lint-python wheel clean
.PHONY: check-headers check-crates valgrind

demo: $(VENV)/.built
	$(VENV)/bin/python -m jax_lanes demo

test: test-python test-rust test-nvrtc

test-rust:
	for manifest in $(MANIFESTS); do cargo test --workspace --manifest-path $$manifest || exit; done

# Compiles the CUDA kernels with each NVRTC that the last environment has. It needs no GPU.
test-nvrtc: test-rust $(if $(filter $(VENV),$(TEST_VENVS)),$(VENV)/.tools)
	for nvrtc in $$(find $(abspath $(lastword $(TEST_VENVS))) -name 'libnvrtc.so.1?'); do \
	    JAX_LANES_NVRTC=$$nvrtc cargo test --workspace --lib nvrtc_compiles -- --ignored || exit; \
	done

test-python: $(PYTESTS)

$(PYTESTS): pytest-%: $(if $(filter $(VENV),$(TEST_VENVS)),$(VENV)/.built $(VENV)/.tools)
	$*/bin/python -m pytest $(PYTEST_FLAGS)

lint: lint-python lint-rust

lint-rust:
	for manifest in $(MANIFESTS); do \
	    cargo fmt --all --check --manifest-path $$manifest && \
	    cargo clippy --workspace --all-targets --manifest-path $$manifest -- -D warnings || exit; \
	done

lint-python: $(if $(filter $(VENV),$(LINT_VENV)),$(VENV)/.tools)
	$(LINT_VENV)/bin/ruff format --check
	$(LINT_VENV)/bin/ruff check
	$(LINT_VENV)/bin/mypy

# Against the header of the jaxlib in $(VENV). BINDINGS is compare, write or keep; the first two need libclang.
BINDINGS ?= compare
check-headers:
	XLA_BINDINGS=$(BINDINGS) XLA_INCLUDE_DIR=$$($(VENV)/bin/python -c 'import jax; print(jax.ffi.include_dir())') \
	    cargo check --features check-headers

FFI_CRATES := --package xla-ffi-sys --package xla-ffi-macros --package xla-ffi
check-crates:
	RUSTDOCFLAGS="-D warnings" cargo doc --no-deps $(FFI_CRATES)
	cargo package --allow-dirty $(FFI_CRATES)

VALGRIND := --config 'target."cfg(all())".runner = "valgrind --quiet --error-exitcode=1 --fair-sched=yes"'
valgrind:
	cargo test $(VALGRIND) --package xla-ffi --lib --test api
	PROPTEST_CASES=30 cargo test $(VALGRIND) --package jax-lanes --package lanes-cpu --lib -- --skip 32_bits
	@# The engine's other tests compare bits, which valgrind's arithmetic gets wrong: it has -(1 * 1) + 1 as -0.
	cargo test $(VALGRIND) --package lanes-cpu --test engine -- calls:: copies::

# Needs Rust's standard library for the target, gcc-aarch64-linux-gnu and qemu-user.
# It leaves out the tests that run a compiler of the host's.
AARCH64 := --target aarch64-unknown-linux-gnu \
    --config 'target.aarch64-unknown-linux-gnu.linker = "aarch64-linux-gnu-gcc"' \
    --config 'target.aarch64-unknown-linux-gnu.runner = "qemu-aarch64 -L /usr/aarch64-linux-gnu"'
test-aarch64:
	cargo test $(AARCH64) --workspace --exclude lanes-cuda --tests --no-fail-fast -- --skip 32_bits --skip mistakes_are_explained

wheel: | $(VENV)/bin/python
	rm -rf build dist
	$(VENV)/bin/python -m pip wheel --no-deps --wheel-dir dist .

clean:
	rm -rf $(VENV) .venv-* build dist target fractal.png jax_plugin/*.egg-info jax_plugin/jax_lanes/*.so

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "Python 3.11 or later is needed; name one with: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.built: pyproject.toml setup.py $(RUST_SOURCES) | $(VENV)/bin/python
	@command -v cargo >/dev/null || { echo "Rust is needed, and cargo is not on the PATH"; exit 1; }
	@echo "Building the native library; the first time takes a few minutes."
	$(VENV)/bin/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.built
	$(VENV)/bin/python -m pip install --quiet --editable '.[test,lint]'
	@touch $@
