PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint interop example bench

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The demo needs only the package. The other targets add the development tools to the same environment.
.venv/runnable: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

demo: .venv/runnable
	$(BIN)/recorder demo

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m tools.bench

example: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[torch]'
	$(BIN)/python examples/close_the_loop.py

# The tests start hundreds of processes. Each would compile our source again where Python may not cache it,
# and spin up BLAS threads.
PYTEST := $(BIN)/python -m compileall -q recorder drivers tools && OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 3

test: .venv/installed
	$(PYTEST) -m 'not slow'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

interop: .venv/installed
	$(PYTEST) -m slow
	$(BIN)/python -m tools.interop
