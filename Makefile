PYTHON ?= python3
TEST_PROCESSES ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed
FOLDERS := core tasks models probes reports studies

.PHONY: demo test lint wheel-test benchmark

demo: $(INSTALLED)
	$(BIN)/reachlens run quickstart --out results/quickstart

test: lint
	$(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist worksteal

# mypy and import-linter see the folders as one package only through links laid out as they are installed.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/reachlens
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/reachlens/$$folder; done
	cd build/typing && MYPYPATH=. ../../$(BIN)/mypy --config-file ../../pyproject.toml -p reachlens
	cd build/typing && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo

# It downloads the dependencies again, and so is no part of `test`.
wheel-test:
	PYTHON=$(PYTHON) bash .ci/wheel

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/parity.py
	$(BIN)/python benchmarks/watching.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[cluster,lightning,tensorboard,trainer,dev]"
	touch $@
