PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_INSTALL ?= $(BIN)/pip install
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: install certify demo check test lint

install: $(INSTALLED)

# auto_LiRPA's release on PyPI pins a torch from 2022, so it goes in without its dependencies.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --quiet -c constraints.txt -e '.[dev]' appdirs tqdm
	$(PIP_INSTALL) --quiet --no-deps auto_LiRPA==0.3
	touch $@

certify demo: install
	@$(BIN)/reaas-server $@ $(value ARGS)

check: lint
	$(PYTEST) -n 2 -m "not outside and not slow" $(ARGS)

# Three processes for two cores, since these tests often wait on a server.
test: install
	$(PYTEST) -n 3 --durations 80 $(ARGS)

lint: install
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
