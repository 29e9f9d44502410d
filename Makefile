PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

NOTEBOOKS ?= $(sort $(wildcard notebooks/*.ipynb notebooks/answers/*.ipynb))
EXECUTE := $(BIN)/python -m nbconvert --to notebook --execute --ExecutePreprocessor.timeout=600

.PHONY: demo test test-slow lint benchmark notebooks check-notebooks

demo: $(VENV)/has-package
	$(BIN)/cotarget demo

test: $(VENV)/has-test
	$(BIN)/pytest -n auto --maxprocesses 4

test-slow: $(VENV)/has-test
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

# mypy reads a fresh install, because the folders here only become one package when installed.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml -p cotarget

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

notebooks: $(VENV)/has-notebooks
	$(EXECUTE) --inplace --CoalesceStreamsPreprocessor.enabled=True \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False \
		$(NOTEBOOKS)

check-notebooks: $(VENV)/has-notebooks
	$(EXECUTE) --stdout $(NOTEBOOKS) >/dev/null

$(VENV)/has-package: pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo 'cotarget needs $(PYTHON): install it, or use environment.yml.'; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-package
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
