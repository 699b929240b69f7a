PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/runnable
READY := .venv/ready
# The tests start many processes, and each would compile the whole product again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint lock reference

demo: $(RUNNABLE)
	$(BIN)/tracejury demo $(ARGS)

quick: $(READY)
	TRACEJURY_TEST_QUICK=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -rfE $(ARGS)

# Many of these tests wait for another process, so three at a time keep two cores busy.
test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run it after changing a key of the config.
reference: $(READY)
	$(BIN)/tracejury schema > docs/config.schema.json
	$(BIN)/tracejury schema --page > docs/reference.md
	$(BIN)/python -m tests.support.schema > tracejury/store/schema.sql

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile --quiet --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock

# This adds the tools for development.
$(READY): $(RUNNABLE)
	$(BIN)/pip install --quiet --requirement requirements.lock
	touch $@

$(RUNNABLE): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing the dependencies. This takes a minute or two, once."
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@
