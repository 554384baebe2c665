PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test lint docs generate bench bench-operators

demo: .venv/.ready
	$(BIN)/python examples/demo.py

install: .venv/.ready .venv-torchdata/.ready .venv-torchtext/.ready

test: install lint
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.ready docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link or anchor is an error. Ruff, on the PATH, lays out the signatures.
docs: .venv/.ready
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

# After changing an operator's signature or docstring.
generate: .venv/.ready
	$(BIN)/python scripts/generate.py

bench-operators: .venv/.ready .venv-torchdata/.ready
	$(BIN)/python -m benchmarks.operators $(ARGS)

# For one workload: make bench ARGS=jpeg
bench: .venv-peers/.ready
	.venv-peers/bin/python -m benchmarks $(ARGS)

.venv/.ready: pyproject.toml compat/torchdata/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]" --editable compat/torchdata
	$(BIN)/python -c "from examples.language_model import load_tokenizer; load_tokenizer()"  # Tests run offline.
	touch $@

.venv-peers/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable ".[all]" --requirement benchmarks/requirements.txt
	touch $@

# torchdata 0.8 is a peer that cannot share an environment with 0.11, so it is a folder to put on PYTHONPATH.
.venv-torchdata/.ready: | .venv/.ready
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv-torchdata torchdata==0.8.0 portalocker
	touch $@

# Only its Python files are used, so the wheel for any Python will do.
.venv-torchtext/.ready: | .venv/.ready
	$(BIN)/pip install --quiet --upgrade --no-deps --python-version 3.11 --target .venv-torchtext torchtext==0.18.0
	touch $@
