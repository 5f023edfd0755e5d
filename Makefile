PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint interop example bench

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	-$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib
	touch $@

# The demo needs only the package. The other targets add the development tools to the same environment.
# Compiling would be a third of pip's time, and the demo imports few of those files.
.venv/runnable: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

# The emulated headset of the VR page's tests. They are skipped where there is no npm to fetch it.
.venv/iwer.js: Makefile
	mkdir -p .venv
	cd .venv && tar -xzOf "$$(npm pack --silent iwer@2.5.0)" package/build/iwer.min.js > iwer.part
	rm .venv/iwer-*.tgz && mv .venv/iwer.part $@
HEADSET := $(if $(shell command -v npm),.venv/iwer.js)

# Python must be free to keep what it compiles, or each of the demo's processes would compile it again.
demo: export PYTHONDONTWRITEBYTECODE =
demo: .venv/runnable
	$(BIN)/recorder demo

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench,torch,lerobot,hdf5,ros]'
	$(BIN)/python -m tools.bench

example: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[torch]'
	$(BIN)/python examples/close_the_loop.py

# The tests start hundreds of processes. Each would compile our source again where Python may not cache it,
# and spin up BLAS threads.
PYTEST := $(BIN)/python -m compileall -q recorder drivers tools && OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q

# A test that runs in real time mostly waits, so two cores take four workers. With `worksteal`, a module's
# tests tend to share a worker, and so their fixtures.
test: .venv/installed $(HEADSET)
	$(PYTEST) -n 4 --dist worksteal -m 'not slow'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# An emulated UR and its driver take up to half a core at real-time priority. Three such pairs at once leave
# too little of two cores for their daemons.
test-slow: .venv/installed $(HEADSET)
	$(PYTEST) -n 2 -m slow

interop: .venv/installed
	$(BIN)/python -m tools.interop
