# Every target does its own set-up, and repeats none that is still good.
PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: run setup test lint verify soak bench format python test-tools

run: setup  ## Open the window; ARGS="FOLDER" or ARGS=--demo
	$(BIN)/framescope $(ARGS)

setup: $(INSTALLED)  ## Leave .venv/bin/framescope, with all that the tests use
	@sh .ci/system-packages window
	@$(BIN)/python -m compileall -q guiapp workers

$(INSTALLED): pyproject.toml | python
	@test -n "$(PYTHON)" || { echo "Framescope needs Python 3.11 or later: make PYTHON=/path/to/python"; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

python:
	@test -x $(BIN)/pip || sh .ci/system-packages python "$(PYTHON)"

test-tools: setup
	@sh .ci/system-packages tests

test: lint test-tools  ## Linters and the test suite; ARGS go to pytest
	$(PYTEST) --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: test-tools  ## Full accuracy runs, long fault tests and clean installs
	$(PYTEST) --dist worksteal -m verify --timeout 3600 $(ARGS)

soak: test-tools  ## 2,000 random actions in the real window; SEED=N for others
	SOAK_ACTIONS=2000 SOAK_SEED=$(or $(SEED),1) $(BIN)/python -m pytest -s --timeout 3600 tests/e2e/test_soak.py

bench: test-tools  ## The speed targets, side by side; ARGS="index search" for some
	$(BIN)/python -m tests.benchmarks $(ARGS)

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
