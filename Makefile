PYTHON ?= python3
BIN := .venv/bin

PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
UV := uv pip install --quiet --compile-bytecode --python $(BIN)/python
install = (command -v uv >/dev/null && $(UV) $(1)) || $(PIP) $(1)

.PHONY: setup demo ui console cluster test test-quick test-long lint reference lock

# Everything: the extras, and the tools for development.
setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(call install,--no-deps -r requirements.lock)
	$(call install,--no-deps -e .)
	touch .venv/product $@

# The product alone, at the locked versions.
.venv/product: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	@echo "Installing healthpipe into .venv"
	@$(call install,-c requirements.lock -e .)
	@touch $@

.venv/pyvenv.cfg:
	@$(PYTHON) -m venv .venv

demo ui console: .venv/product
	@$(BIN)/healthpipe $@

cluster: setup
	$(BIN)/python deploy/local.py

# Compiled first, since many tests start a process of their own.
test: setup
	$(BIN)/python -m compileall -q pipeline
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
		$(BIN)/healthpipe describe $$source --home build/none > docs/sources/rules/$$source.md; done

# Needs uv. One file serves every supported Python and platform.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock
