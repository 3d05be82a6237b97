PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# One thread each, since the tests run side by side.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n logical --maxprocesses 4 --dist loadgroup
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: install demo test test-slow lint format

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/feal run --engine flower --out runs/demo

test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(INSTALLED)
	$(PYTEST) -m slow $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@command -v npx >/dev/null || { echo "The page's scripts are checked by Biome, which needs Node.js." >&2; exit 1; }
	$(BIOME) ci --error-on-warnings

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIOME) check --write

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("feal needs Python 3.11 or newer, \
	and $(PYTHON) is %d.%d. Name another, as in: make install PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml scripts/flower_defaults.py feal/engines/offline.py | $(BIN)/pip
	$(BIN)/python -m pip install --editable ".[all,dev]"
	$(BIN)/python scripts/flower_defaults.py
	@touch $@
