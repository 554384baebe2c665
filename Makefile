PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.ready
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q

lint: .venv/.ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# For one workload: make bench ARGS=jpeg
bench: .venv-peers/.ready
	.venv-peers/bin/python -m benchmarks $(ARGS)

.venv/.ready: pyproject.toml compat/torchdata/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]" --editable compat/torchdata
	touch $@

.venv-peers/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable ".[all]" --requirement benchmarks/requirements.txt
	touch $@
