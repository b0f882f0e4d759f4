export PATH := $(CURDIR)/.tools/bin:$(PATH)

SHELL_SCRIPTS := .ci/run $(shell find scripts tests examples -name '*.sh')

.PHONY: tools demo drill test soak lint generate

tools:
	@scripts/tools.sh

# KEEP=1 leaves the cluster up to be explored.
demo: tools
	cargo build --locked
	cargo run --locked --example demo$(if $(filter 1,$(KEEP)), -- --keep)

# DRILL names the drills to run. NODEMEND_STATIC names a static binary to use instead of building one.
drill: tools
	@scripts/tools.sh helm kubelet kube-proxy
	@examples/drill/base.sh >/dev/null
ifndef NODEMEND_STATIC
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target x86_64-unknown-linux-gnu
endif
	cargo build --locked
	cargo run --locked --example drill -- $(if $(filter 1,$(KEEP)),--keep) $(DRILL)

test: tools
	@scripts/tools.sh moto_server chromedriver
	tests/rules.sh
	tests/tools.sh
	cargo test --locked

# SEEDS=7..8 replays one seed.
SEEDS ?= 0..100000
soak:
	NODEMEND_SEEDS=$(SEEDS) cargo test --locked --profile soak --lib chaos -- --nocapture

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	@scripts/tools.sh shellcheck
	.tools/bin/shellcheck $(SHELL_SCRIPTS)

generate:
	UPDATE_GOLDEN=1 cargo test --locked --test generated
