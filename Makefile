PYTHON ?= python3
BIN := .venv/bin

# Where this is set, each process of the tests would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pdlightning demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10

quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
