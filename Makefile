PYTHON ?= python3
CONSOLE_PORT ?= 9080
REGISTRY_PORT ?= 8081
BIN := .venv/bin
PACKAGES := broker client common connect controller host klamm protocol registry serdes spark_jobs storage

.PHONY: run demo unit test conformance lint bench soak programs bytecode

run: .venv/.run bytecode
	$(BIN)/klamm serve config/standalone.properties --override http.port=$(CONSOLE_PORT) http.write.enable=true schema.registry.port=$(REGISTRY_PORT)

demo: .venv/.demo
	$(BIN)/python -m spark_jobs.demo

unit: .venv/.dev bytecode
	$(BIN)/pytest -m unit -n 3 --dist loadfile

test: programs .venv/.dev bytecode
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

conformance: programs .venv/.dev bytecode
	$(BIN)/pytest -m conformance -n 3 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: programs .venv/.dev bytecode
	$(BIN)/python -m benchmarks $(ARGS)

soak: programs .venv/.dev bytecode
	$(BIN)/python -m pip install --quiet --editable '.[soak]'
	$(BIN)/pytest -m soak --timeout 0 -n 2 --maxschedchunk 1 -rP $(ARGS)

programs:
	@PYTHON=$(PYTHON) sh install-programs.sh tests

# pip compiles what it installs, but not an editable install. Where Python may not write its own
# bytecode, every start would take twice as long.
bytecode: | $(BIN)/python
	@$(BIN)/python -m compileall -q $(PACKAGES)

$(BIN)/python:
	@PYTHON=$(PYTHON) sh install-programs.sh venv
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[demo]'
	touch $@ .venv/.run

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.run .venv/.demo
