# Each target sets up what it needs in a local virtual environment.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
# Many tests start Python, which without cached bytecode would compile the package each time.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The releases of llama-cpp-python that `make versions` tests. Each builds for some minutes.
VERSIONS ?= 0.3.17 0.3.28 0.3.38

.PHONY: demo test test-slow versions templates lint bench

demo: $(VENV)/.with-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.with-test
	$(PYTEST) -m slow

versions: $(VENV)/.with-test $(VERSIONS:%=.cache/llama-cpp-python-%)
	for version in $(VERSIONS); do \
		LLAMARAIL_SHARED=none PYTHONPATH=$(CURDIR)/.cache/llama-cpp-python-$$version $(PYTEST) \
			-k "not server and not ollama" tests/backends/test_conformance.py tests/backends/llama || exit; \
	done

.cache/llama-cpp-python-%:
	$(BIN)/python -m pip install --quiet --no-deps --target $@ llama-cpp-python==$*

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
