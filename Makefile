PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo shop proxy test test-slow test-postgres test-proxy test-inbox test-shop test-recipes test-conformance e2e e2e-story lint docs generate picture bench bench-verdict chaos

demo: .venv/installed ## Tell the whole story on a local cluster
	@$(BIN)/kubeffect demo

shop: .venv/installed ## Adopt kubeffect in a small shop, and take it through a bad day
	@$(BIN)/python -m examples.shop $(ARGS)

proxy: .venv/installed ## Charge from Node and from curl under faults, without the HTTP proxy and through it
	@$(BIN)/python -m examples.proxy $(ARGS)

test: lint ## Run every check, against a real API server
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-slow: .venv/installed ## The tests that take minutes
	$(BIN)/pytest -m slow
	$(BIN)/pytest -m slow tests/postgres tests/proxy tests/inbox tests/shop

test-postgres: .venv/installed ## The PostgreSQL store: its rules, its mirrors, moves and failovers
	$(BIN)/pytest tests/postgres --numprocesses 3 --dist loadfile

test-proxy: .venv/installed ## The HTTP proxy, and its example in Node
	$(BIN)/pytest tests/proxy --numprocesses 3 --dist loadfile

test-inbox: .venv/installed ## The inbox, in Chromium and with an OIDC server
	$(BIN)/pytest tests/inbox --numprocesses 2 --dist loadfile

test-shop: .venv/installed ## Follow the guides to adopting and resuming, under faults
	$(BIN)/pytest tests/shop --numprocesses 2 --dist loadfile

test-conformance: .venv/installed ## Run the MCP conformance suite through the gateway
	$(BIN)/pytest tests/conformance

test-recipes: .venv/recipes-installed ## Run the Celery, Temporal and LangGraph recipes
	$(BIN)/pytest tests/recipes

e2e: .venv/installed ## Build the image, install the chart, and test them on a real kubelet
	$(BIN)/pytest tests/e2e

e2e-story: .venv/installed ## The same for the demo's story alone
	$(BIN)/pytest tests/e2e/test_story.py

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed ## Build the manual into site/, and fail on a broken link
	$(BIN)/mkdocs build

generate: .venv/installed ## Rewrite the files that come from the models
	$(BIN)/python -m tools.generate

picture: .venv/installed ## Redraw the README's pictures from real output
	$(BIN)/python -m tools.picture

bench: .venv/installed ## Measure, and write the figures into docs/reference/performance.md
	$(BIN)/python -m benchmarks

chaos: .venv/installed ## Pay under faults, then compare the provider with the ledger
	$(BIN)/python -m chaos $(ARGS)

bench-verdict: .venv/installed ## Time a check beside a bare Job, on a real kubelet
	$(BIN)/pytest --capture=no tests/e2e/bench_verdict.py

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing kubeffect and its tools into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

.venv/recipes-installed: .venv/installed
	@echo "Installing the recipes' frameworks into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --group recipes
	@touch $@
