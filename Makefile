PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
SPECS := pyproject.toml requirements.txt constraints.txt

.PHONY: serve test check pytest lint gpu-check bento

serve: .venv/serving
	$(BIN)/conceptlens serve $(ARGS)

test: lint pytest

# For everyday use: all but the tests that train, install or drive a browser.
check: lint
	$(PYTEST) $(addprefix --ignore tests/,training page packaging) -m "not training and not slow" $(ARGS)

pytest: .venv/developing
	$(PYTEST) $(ARGS)

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It needs no installation, no network and no BentoML: only a Python with the other libraries.
gpu-check:
	PYTHONPATH=service:training $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m conceptlens doctor

bento: .venv/serving
	$(BIN)/conceptlens bento $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/serving: $(SPECS) | .venv/pyvenv.cfg
	@echo "Installing into .venv; this takes a minute or two."
	$(INSTALL) --editable .
	@touch $@

.venv/developing: $(SPECS) | .venv/pyvenv.cfg
	@echo "Installing into .venv, with PyTorch; this takes a few minutes."
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/serving
