PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo ui cluster test test-quick test-long lint reference lock

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -e .
	touch $@

demo: setup
	$(BIN)/healthpipe demo

ui: setup
	$(BIN)/healthpipe ui

cluster: setup
	$(BIN)/python deploy/local.py

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

test-quick: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not long and not slow"

test-long: setup
	$(BIN)/python -m pytest -n 2 -m long

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: setup
	for source in ehr tb labs beneficiaries signals; do \
		$(BIN)/healthpipe describe $$source --home build/none > docs/reference/$$source.md; done

# Needs uv. One file serves every supported Python and platform.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock
