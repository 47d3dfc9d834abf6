PYTHON ?= python3
BIN := .venv/bin
# Each core has a test worker, so the numerical libraries' own threads would only compete with them.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

.PHONY: demo test test-long lint bench check-wheel

demo: .venv/installed
	$(BIN)/fuzzymote demo --out build/demo

test: .venv/installed-dev
	$(PYTEST) -m "not long"

test-long: .venv/installed-dev
	$(PYTEST) -m long

lint: .venv/installed-dev build/stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/mypy --config-file tools/board_types.ini

bench: .venv/installed-dev
	$(BIN)/python -m tools.bench

check-wheel: .venv/installed-dev
	$(BIN)/python -m tools.check_wheel

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@ .venv/installed

# Installed separately, because in site-packages they would hide CPython's standard library.
build/stubs: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --target $@ "micropython-esp32-stubs~=1.29.0"
