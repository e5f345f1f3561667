# Every target sets up what it needs, inside this folder.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
OLDEST := .venv-oldest/bin
NEWEST := .venv-newest/bin
SPEECH := .venv-speech/bin
BEAM_VERSION := $(BIN)/python -c 'import importlib.metadata as m; print(m.version("apache-beam"))'
PARALLEL := --numprocesses=logical --maxprocesses=4 --dist=worksteal

.PHONY: demo docs test test-oldest test-newest test-runners test-flink test-kafka test-speech lint bench bench-flink prism one-key-prism boot

demo: .venv/.installed
	$(BIN)/beam-dataflow batch examples/speech.wav --time-window 500 --output out/demo --overwrite
	@head -n 2 out/demo/manifest.jsonl

docs: .venv/.installed-docs
	$(BIN)/mkdocs build
	@echo "Open site/index.html in a browser."

test: .venv/.installed-test
	$(BIN)/pytest -q $(PARALLEL)

# The transforms and the golden bytes, on the oldest Beam that pyproject.toml allows.
test-oldest: .venv-oldest/.installed
	$(OLDEST)/pytest -q $(PARALLEL) tests/transforms tests/test_released.py tests/pipelines/test_batch.py \
		tests/pipelines/test_tables.py tests/pipelines/test_table_flags.py \
		--ignore=tests/transforms/speech/test_run_model.py

# `make test` on the newest Python that Beam supports, where pip picks newer libraries too.
test-newest: .venv-newest/.installed
	$(NEWEST)/pytest -q $(PARALLEL)

test-runners: prism one-key-prism
	$(BIN)/pytest -q -m "runners and not speech"

test-flink: boot .venv-speech/.installed
	$(BIN)/python -m tests.with_flink pytest -q -m "flink and not speech"
	$(SPEECH)/python -m tests.with_flink pytest -q -m "flink and speech" tests/runners/test_faults.py

test-kafka: .venv-speech/.installed
	$(SPEECH)/python -m tests.with_flink pytest -q -m kafka tests/examples

test-speech: .venv-speech/.installed prism
	$(SPEECH)/pytest -q -m "speech and not flink" tests/*/speech tests/test_docs.py tests/test_live_models.py

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p beam_dataflow

bench: .venv/.installed-test
	$(BIN)/pip install -q --disable-pip-version-check -e '.[bench]'
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.long_tables --week
	$(BIN)/python -m benchmarks.sensors
	$(BIN)/python -m benchmarks.media
	$(BIN)/python -m benchmarks.bounded
	$(BIN)/python -m benchmarks.blocks
	$(BIN)/python -m benchmarks.counting
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.serving

bench-flink: .venv/.installed-test .venv-speech/.installed
	$(BIN)/python -m tests.with_flink benchmarks.live
	$(BIN)/python -m tests.with_flink benchmarks.calls
	$(BIN)/python -m tests.with_flink benchmarks.live_scaling
	$(BIN)/python -m tests.with_flink benchmarks.latency
	$(SPEECH)/python -m tests.with_flink benchmarks.live_model
	$(SPEECH)/python -m tests.with_flink benchmarks.utterances

# Builds a Go program of the installed Beam's version into .tools/NAME-VERSION, unless a variable
# names one: $(call beam-program,NAME,PACKAGE,VARIABLE). Where Go has no such version yet, it takes
# the one before.
define beam-program
	@test -n "$($(3))" && exit 0; \
	version=$$($(BEAM_VERSION)); \
	folder="$(CURDIR)/.tools/$(1)-$$version"; \
	test -x "$$folder/$(notdir $(2))" && exit 0; \
	command -v go >/dev/null || { echo "Install Go to build $(1), or set $(3) to its program."; exit 1; }; \
	GOBIN="$$folder" go install github.com/apache/beam/sdks/v2/$(2)@"<=v$$version"
endef

prism: .venv/.installed-test
	$(call beam-program,prism,go/cmd/prism,PRISM)

# Prism with one key in each bundle, which stands in for Dataflow.
one-key-prism: .venv/.installed-test
	@version=$$($(BEAM_VERSION)); folder=".tools/one-key-prism-$$version"; \
	test "$$folder/prism" -nt tests/one_key_prism.go && exit 0; \
	command -v go >/dev/null || { echo "Install Go to build Prism."; exit 1; }; \
	rm -rf "$$folder" && mkdir -p "$$folder" && cp tests/one_key_prism.go "$$folder" && cd "$$folder" && \
	go mod init prism && go get github.com/apache/beam/sdks/v2@"<=v$$version" && go build -mod=mod -buildvcs=false

boot: .venv/.installed-test
	$(call beam-program,boot,python/container,BEAM_BOOT)

.venv/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/.installed-test: .venv/.installed
	$(BIN)/pip install -q --disable-pip-version-check -e '.[test]'
	@touch $@

.venv/.installed-docs: .venv/.installed
	$(BIN)/pip install -q --disable-pip-version-check -e '.[docs]'
	@touch $@

.venv-oldest/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv-oldest
	$(OLDEST)/pip install -q --disable-pip-version-check -e '.[test]' 'apache-beam[aws,gcp]==2.69.0'
	@touch $@

.venv-newest/.installed: pyproject.toml setup.py
	@command -v $(NEWEST_PYTHON) >/dev/null || \
		{ echo "Install Python 3.14, or set NEWEST_PYTHON to its program."; exit 1; }
	$(NEWEST_PYTHON) -m venv .venv-newest
	$(NEWEST)/pip install -q --disable-pip-version-check -e '.[test]'
	@touch $@

.venv-speech/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv-speech
	$(SPEECH)/pip install -q --disable-pip-version-check -e '.[speech,test-speech]'
	@touch $@
