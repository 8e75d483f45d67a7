PYTHON ?= python3
BIN = .venv/bin
# Most installed modules are never imported, so Python compiles each one on first use instead.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt
SUPPORTED = import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("lmexp needs Python 3.11, \
	3.12 or 3.13, and this is %d.%d. Name one, as in: make demo PYTHON=python3.13" % sys.version_info[:2])
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint benchmark notebooks

demo: .venv/.base
	$(BIN)/python -m lmexp.train -m block_size=2,3,5,8 settle=true
	$(BIN)/lmexp report

test:
	$(MAKE) -j2 lint pytest

# The report's test needs a browser: one on the PATH, or else Playwright's own.
pytest: .venv/.dev
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	$(BIN)/pytest -q tests/test_engines.py -k hundreds  # or each worker would compile the kernels
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.benchmark
	$(BIN)/python -m benchmarks $(ARGS)

notebooks: .venv/.dev
	$(BIN)/python analysis/refresh.py $(ARGS)

.venv/.dev: EXTRAS = [dev]
.venv/.benchmark: EXTRAS = [benchmark]

# An environment that another version of Python made is made again.
.venv/.base .venv/.dev .venv/.benchmark: pyproject.toml constraints.txt lmexp/launch/shim.py
	@$(BIN)/python -c '$(SUPPORTED)' 2>/dev/null || \
		{ $(PYTHON) -c '$(SUPPORTED)' && $(PYTHON) -m venv --clear .venv; }
	$(INSTALL) -e '.$(EXTRAS)'
	touch .venv/.base $@
