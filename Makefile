# Each target first makes the virtual environment, if it is missing or older than pyproject.toml.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# More workers than a small machine has cores, as the cluster tests mostly wait.
PYTEST_ARGS ?= -n 3 --dist loadgroup

BIN := $(VENV)/bin

.PHONY: demo test lint schema
.DELETE_ON_ERROR:

demo: $(VENV)/installed
	$(BIN)/slurmbench run configs/quickstart.yaml --local

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: $(VENV)/installed
	$(BIN)/python -m slurmbench._cli.json_schema configs/slurmbench.schema.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[test,lint]"
	touch $(VENV)/installed $@
