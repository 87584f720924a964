PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --constraint constraints.txt --editable
WARN_OF_CUDA = test -n "$$PIP_EXTRA_INDEX_URL" || ls -d .venv/lib/*/site-packages/torch >/dev/null 2>&1 || \
	printf '%s\n' "On Linux, pip's usual PyTorch comes with several GB of CUDA, which only --device cuda needs." \
	"For the CPU build, press Ctrl-C and set PIP_EXTRA_INDEX_URL as README.md says."

.PHONY: simulate test lint deploy-demo

simulate: .venv/installed
	$(BIN)/flower-simulation --num-clients 85 $(ARGS)

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

deploy-demo: .venv/installed
	$(BIN)/python deploy/demo.py $(ARGS)

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@$(WARN_OF_CUDA)
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@$(WARN_OF_CUDA)
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv
