PYTHON ?= python3
# Two environments, so that the demo doesn't wait for torch.
BASE := .venv
FULL := .venv-test
PINS ?= tests/constraints.txt

.PHONY: demo test lint pytest

demo: $(BASE)/installed
	$(BASE)/bin/cutline caption examples/cat.jpg

test: $(FULL)/installed
	tests/install-tools
	$(MAKE) --jobs 2 lint pytest

lint: $(FULL)/installed
	$(FULL)/bin/ruff check .
	$(FULL)/bin/ruff format --check .
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

pytest: $(FULL)/installed
	$(FULL)/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

$(BASE)/installed: pyproject.toml
	$(PYTHON) -m venv $(BASE)
	$(BASE)/bin/pip install --quiet -e .
	touch $@

$(FULL)/installed: pyproject.toml $(PINS)
	$(PYTHON) -m venv $(FULL)
	$(FULL)/bin/pip install --quiet --constraint $(PINS) -e ".[test]"
	touch $@
