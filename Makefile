PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint bench soak

run: .venv/.run
	$(BIN)/klamm serve config/standalone.properties

demo: .venv/.spark
	$(BIN)/python -m demo

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/.dev
	$(BIN)/pytest -m soak --timeout 0

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.spark: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[spark]'
	touch $@ .venv/.run

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.run .venv/.spark
