# Each target sets up what it needs in a local virtual environment.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin

.PHONY: demo test templates lint bench

demo: $(VENV)/.with-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

templates: $(VENV)/.with-test
	$(BIN)/python -m tests.support.templates

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(if $(CORPUS),--corpus "$(CORPUS)") $(if $(VOCABS),--vocabs "$(VOCABS)") $(ARGS)

$(VENV)/.with-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@echo "Installing. The first time, llama-cpp-python builds from source, which takes some minutes."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
