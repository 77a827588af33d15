# Each target sets up .venv by itself. PYTHON=/path/to/python picks the interpreter.
VENV := .venv
BIN := $(VENV)/bin
PREFIX := $(HOME)/.local
INSTALLED := $(PREFIX)/share/egressguard/venv
POLICY ?=
ARGS ?=
MODELS_PYTHON ?= $(PYTHON)
TORCH ?= torch==2.13.0
CONDA_PYTHON ?= python=3.13.16

.PHONY: install run test test-slow test-agents test-conda test-models test-image lint reference benchmark clean

# Only the command goes on the PATH, so that an agent's `python` and `pip` stay its project's.
# It is a copy, so a change to this clone does not reach the proxy until the next install.
install:
	@python=$$(PYTHON="$(PYTHON)" sh .ci/find-python 3.12) && "$$python" -m venv "$(INSTALLED)"
	"$(INSTALLED)/bin/python" -m pip install --quiet .
	mkdir -p "$(PREFIX)/bin"
	ln -sf "$(INSTALLED)/bin/egressguard" "$(PREFIX)/bin/egressguard"
	@command -v egressguard >/dev/null || echo 'Put it on your PATH: export PATH="$(PREFIX)/bin:$$PATH"'

run: $(VENV)/.installed
	$(BIN)/egressguard serve $(if $(POLICY),--policy "$(POLICY)") $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python tests/support/programs.py
	$(BIN)/pytest -n auto --dist loadfile -m "not slow" --ignore tests/agents --ignore tests/image $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(BIN)/python tests/support/programs.py
	$(BIN)/pytest -n auto -m slow --ignore tests/agents --ignore tests/image $(ARGS)

test-agents: $(VENV)/.installed-dev
	$(BIN)/python tests/support/programs.py
	$(BIN)/python tests/agents/install.py
	sh tests/support/loopback-only $(BIN)/pytest -n auto tests/agents $(ARGS)

test-conda: $(VENV)-conda/.installed
	$(VENV)-conda/bin/python tests/support/programs.py
	$(VENV)-conda/bin/pytest -n auto -m "not slow" tests/sandbox tests/core $(ARGS)

test-models: $(VENV)-models/.installed
	$(VENV)-models/bin/pytest tests/models $(ARGS)

test-image: $(VENV)/.installed-dev
	$(BIN)/python tests/support/programs.py --engine
	$(BIN)/python -m tests.image.build
	sh tests/image/with-engine $(BIN)/pytest tests/image $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: $(VENV)/.installed
	$(BIN)/python scripts/reference.py

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.proxy $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-* dist

$(BIN)/python:
	@python=$$(PYTHON="$(PYTHON)" sh .ci/find-python 3.12) && echo "$$python -m venv $(VENV)" && "$$python" -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ $(VENV)/.installed

# conda-forge's Python, like uv's, is built on an old system. It lacks newer system calls, and brings its own roots.
$(VENV)-conda/.installed: pyproject.toml
	test -d $(VENV)-conda || micromamba create --quiet --yes --prefix "$(CURDIR)/$(VENV)-conda" --channel conda-forge $(CONDA_PYTHON) pip
	$(VENV)-conda/bin/python -m pip install --quiet --editable ".[dev]"
	@touch $@

# torch is large, so the model detectors have an environment of their own.
$(VENV)-models/.installed: pyproject.toml
	@python=$$(PYTHON="$(MODELS_PYTHON)" sh .ci/find-python 3.11) && "$$python" -m venv $(VENV)-models
	$(VENV)-models/bin/python -m pip install --quiet --editable ".[models,test]" "$(TORCH)"
	@touch $@
