PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint reference screenshot

run: .venv/installed
	$(BIN)/workbench recipes/demo.yaml --run

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/installed
	$(BIN)/python docs/reference.py

screenshot: .venv/installed
	$(BIN)/python docs/screenshot.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
