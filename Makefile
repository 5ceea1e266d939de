PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOR_DEMO := $(VENV)/.installed-examples
INSTALLED := $(VENV)/.installed-dev

.PHONY: demo test lint reports benchmark

demo: $(FOR_DEMO)
	$(BIN)/mixedrec report --example movielens --quick -o report.html

test: $(INSTALLED)
	$(BIN)/python -m pytest -q

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reports: $(INSTALLED)
	$(BIN)/python reports/build.py

benchmark: $(INSTALLED)
	PYTHON=$(BIN)/python benchmarks/install_peers.sh $(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.publish

# One stamp for each extra of setup.cfg.
$(VENV)/.installed-%: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
