PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: lab test test-slow bytecode lint docs

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks/tour.ipynb $(LAB_FLAGS)

test: bytecode
	$(PYTEST) -m "not slow"

test-slow: bytecode
	$(PYTEST) -m slow

# The tests start many interpreters, which would each compile the package where Python is set to write no bytecode.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q poseidon_lab

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[c,dev]"
	touch $@
