PYTHON ?= python3
# The release the project is tested with. Any from 2.11 on works: make demo TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard csrc/* csrc/*/*)

.PHONY: install demo test lint bench bench-quick

# The product alone. `install` adds the tests' tools, the linters and the benchmarks' peers.
.venv/.product: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable .
	touch $@

.venv/.everything: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@ .venv/.product

install: .venv/.everything

demo: .venv/.product
	$(BIN)/tcd-fast demo

# Two workers share the cores, so their idle threads must sleep rather than spin.
test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/pytest bench

bench-quick: install
	$(BIN)/pytest bench -m "not slow" --minutes 7.5
