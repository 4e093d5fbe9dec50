PYTHON ?= $(or $(shell command -v python$(file <.python-version)),python3)
# The release the project is tested with. Any from 2.11 on works: make demo TORCH=torch
TORCH ?= torch==2.16.0
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard csrc/* csrc/*/*)
# Compiling every module at install takes over a minute, so those in use are cached as they load.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint bench bench-quick

INSTALL := $(BIN)/python -m pip install --quiet "$(TORCH)" --editable

# The product alone. `install` adds the tests' tools and the linters, and `bench` the peers.
.venv/.product: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.dev .venv/.bench: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[$(subst .venv/.,,$@)]" --no-compile
	touch $@ .venv/.product

install: .venv/.dev

demo: .venv/.product
	$(BIN)/tcd-fast demo

# Two workers share the cores, so each takes one thread.
test: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2

bench: .venv/.bench
	$(BIN)/pytest bench

bench-quick: .venv/.bench
	$(BIN)/pytest bench -m "not slow" --minutes 7.5
