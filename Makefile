# `make demo` and `make test` need only Python 3.11 or later.
PYTHON ?= python3
# Which build of torch to install, as in `make demo TORCH=torch==2.13.0`.
TORCH ?= torch
# Further arguments for pytest, as in `make test ARGS="--device cuda"`.
ARGS ?=
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/base
	$(BIN)/python examples/demo.py

test: .venv/dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
