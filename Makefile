# Each target first makes the virtual environment, if it is missing or older than pyproject.toml.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# The last torch whose default build has code for a V100. `slurmbench doctor` names the same one.
V100_TORCH := torch==2.10.0
# More workers than a small machine has cores, as the cluster tests mostly wait.
PYTEST_ARGS ?= -n 3 --dist loadgroup --no-loadscope-reorder

BIN := $(VENV)/bin
# A torch that is there already was chosen for the GPU, so it stays unless TORCH is given.
HAS_TORCH = $(wildcard $(VENV)/lib/*/site-packages/torch-*.dist-info)
WANTED_TORCH = $(if $(and $(HAS_TORCH),$(filter file,$(origin TORCH))),,"$(TORCH)")

.PHONY: demo v100 test lint schema
.DELETE_ON_ERROR:

demo: $(VENV)/installed
	$(BIN)/slurmbench run configs/quickstart.yaml --local

v100: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --force-reinstall $(V100_TORCH)
	$(BIN)/python -m pip install --quiet --editable .
	touch $(VENV)/installed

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
	$(BIN)/python -m pip install --quiet $(WANTED_TORCH) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(WANTED_TORCH) --editable ".[test,lint]"
	touch $(VENV)/installed $@
