export PATH := $(CURDIR)/.tools/bin:$(PATH)

SHELL_SCRIPTS := .ci/run $(shell find scripts tests -name '*.sh')

.PHONY: tools demo test lint generate

tools:
	@scripts/tools.sh

# KEEP=1 leaves the cluster up to be explored.
demo: tools
	cargo build --locked
	cargo run --locked --example demo$(if $(filter 1,$(KEEP)), -- --keep)

test: tools
	tests/rules.sh
	tests/tools.sh
	cargo test --locked

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	@scripts/tools.sh shellcheck
	.tools/bin/shellcheck $(SHELL_SCRIPTS)

generate:
	UPDATE_GOLDEN=1 cargo test --locked --test generated
