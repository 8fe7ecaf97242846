# Every target sets up what it needs in .venv. Choose the interpreter with: make PYTHON=python3.13
PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11 python,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
PIP_INSTALL := -m pip install -qq --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL) --prefer-binary --constraint constraints.txt
NEED_PYTHON = $(or $(PYTHON),$(error sagaplan needs Python 3.11 or newer. Name one with: make PYTHON=/path/to/python))

.PHONY: help demo test test-slow test-lowest lint chaos bench constraints
.NOTPARALLEL:

help:
	@echo "make demo         run the demo (ARGS passes options)"
	@echo "make test         run the tests (ARGS passes options)"
	@echo "make test-slow    run the slow tests, which make test leaves out"
	@echo "make test-lowest  run the demo and the API on the lowest versions that pyproject.toml allows"
	@echo "make lint         check style, types and layers"
	@echo "make chaos        kill workers and servers under load, and check the promises"
	@echo "make bench        measure speed"
	@echo "make constraints  pin the newest dependencies in constraints.txt"

demo: .venv/.runtime
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/sagaplan demo $(ARGS); else \
		echo "This is not a terminal, so the demo runs with --yes and approves for you." >&2; \
		$(BIN)/sagaplan demo --yes $(ARGS); fi

test: .venv/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile -m slow $(ARGS)

test-lowest:
	$(NEED_PYTHON) -m venv --clear build/lowest
	build/lowest/bin/python tests/deploy/lowest.py > build/lowest/constraints.txt
	build/lowest/bin/python $(PIP_INSTALL) --prefer-binary --constraint build/lowest/constraints.txt \
		--editable '.[pdf,reports,tracing]' hypothesis pytest pytest-asyncio pytest-timeout
	build/lowest/bin/python -m pytest tests/cli/test_demo.py tests/deploy/rehearsal.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --no-namespace-packages sagaplan/examples/contracts/*.py
	$(BIN)/mypy --no-namespace-packages sagaplan/examples/sales/*.py
	$(BIN)/mypy --no-namespace-packages sagaplan/examples/equipment/*.py
	$(BIN)/lint-imports

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Run it with Python 3.11, the oldest supported, so that the pins suit the newer ones too. Two cannot: the last
# numpy for 3.11 has no wheels for 3.15, and the newest cryptography has none for Intel Macs. They become bounds.
constraints:
	$(NEED_PYTHON) -m venv --clear build/pins
	build/pins/bin/python $(PIP_INSTALL) --editable '.[dev]'
	echo "# The versions that make installs. Written by: make constraints" > build/pins/constraints.txt
	build/pins/bin/python -m pip freeze --exclude-editable > build/pins/frozen.txt
	sed -e 's/^numpy==/numpy>=/' -e 's/^cryptography==/cryptography<=/' build/pins/frozen.txt >> build/pins/constraints.txt
	mv build/pins/constraints.txt constraints.txt
	rm -r build/pins

$(BIN)/pip:
	$(NEED_PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing sagaplan into .venv." >&2
	@$(INSTALL) --only-binary :all: --editable . 2>.venv/pins.log || { \
		echo "The pinned versions did not install from wheels (see .venv/pins.log), so others are tried." >&2; \
		$(BIN)/python $(PIP_INSTALL) --prefer-binary --editable .; }
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing sagaplan and its test tools into .venv." >&2
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

# Without the pins: the peers that are measured set their own limits on shared libraries.
.venv/.bench: benchmarks/requirements.txt .venv/.dev
	$(BIN)/python $(PIP_INSTALL) --requirement $<
	@touch $@
