PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/has-package
	$(BIN)/cotarget demo

test: $(VENV)/has-test
	$(BIN)/pytest -n auto --maxprocesses 4

# mypy reads a fresh install, because the folders here only become one package when installed.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml -p cotarget

benchmark: $(VENV)/has-package
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

$(VENV)/has-package: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("cotarget needs Python 3.11 or newer; try: make PYTHON=python3.13" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-package
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
