PYTHON ?= python3.11
CONDA ?= micromamba
UV ?= uv
TEST_SERVERS ?= $(CURDIR)/.servers
AXE := .browser/node_modules/axe-core
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
FOLDERS := assets audit checks curation dbt_project methods models orchestration

.PHONY: install demo test test-guarantees test-browser test-history test-slow test-faults test-cluster lint format reference pins lock

install: .venv/installed

.venv/installed: requirements.lock cuda.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --requirement requirements.lock
	$(INSTALL) --quiet --no-deps --editable .
	touch $@

demo: install
	$(BIN)/headwater demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-guarantees: install
	$(BIN)/pytest -m guarantee --numprocesses 2 --dist loadfile

# These need Chromium on PATH, and npm for axe.
test-browser: install $(AXE)
	$(BIN)/pytest -m browser tests/console

$(AXE):
	npm install --prefix .browser --no-save --silent axe-core@4

test-history: install
	$(BIN)/pytest -m history --numprocesses 2 -rP --show-capture stdout

# The browser, the installs outside the checkout, and the real models.
test-slow: install $(AXE)
	$(BIN)/pytest -m slow

test-faults: install
	$(BIN)/pytest -m '' --numprocesses 2 tests/faults

# The tests start PostgreSQL, SeaweedFS and two Ray nodes on loopback, and stop them.
test-cluster: install $(TEST_SERVERS)/bin/weed
	TEST_SERVERS=$(TEST_SERVERS) $(BIN)/pytest -m cluster tests/cluster

$(TEST_SERVERS)/bin/weed:
	$(CONDA) create --yes --prefix $(TEST_SERVERS) --override-channels --channel conda-forge postgresql seaweedfs

# Type checkers cannot follow `package-dir`, so they get a tree of links shaped like the package.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .tree && mkdir -p .tree/headwater
	ln -s $(foreach path,$(filter-out %/__pycache__,$(wildcard core/*)) $(FOLDERS),../../$(path)) .tree/headwater
	$(BIN)/mypy
	PYTHONPATH=.tree $(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: install
	$(BIN)/python docs/reference.py

pins: install
	PYTHONPATH=tests $(BIN)/python tests/stored/pins.py

# Pins what is installed in .venv. A local label such as +cpu is not on the package index.
# CUDA's packages are constraints, since only some builds of PyTorch need them.
CUDA := '^(cuda-|nvidia-|triton=)'
lock:
	{ echo '# Written by `make lock`, for Python 3.11.'; echo '--constraint cuda.lock'; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+[a-z0-9.]*$$//' | grep -Ev $(CUDA); } > requirements.lock
	grep '^torch==' requirements.lock | $(UV) pip compile - --quiet --no-annotate \
	  --python-version 3.11 --python-platform x86_64-manylinux_2_28 | grep -E $(CUDA) > cuda.lock
