export PATH := $(CURDIR)/.tools/bin:$(PATH)

SHELL_SCRIPTS := .ci/run $(shell find scripts tests xtask -name '*.sh')
TARGET := $(shell uname -m)-unknown-linux-gnu
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
REGISTRY ?= localhost
# As in the image, but without its packed relocations, which need a recent glibc.
BUILD_STATIC := RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target $(TARGET)

.PHONY: tools image demo drill test upgrade-test soak bench fuzz lint generate

tools:
	@scripts/tools.sh

# STAND_IN_BASE=1 builds with this machine's Rust toolchain, and does not try to pull the Rust image.
image:
	scripts/image.sh $(REGISTRY)/nodemend:$(VERSION) target/image.tar

# KEEP=1 leaves the cluster up to be explored.
demo: tools
	cargo build --locked --bin nodemend --example demo
	cargo run --locked --example demo$(if $(filter 1,$(KEEP)), -- --keep)

# DRILL names the drills to run. NODEMEND_STATIC names a static binary to use instead of building the image.
drill: tools
	@scripts/tools.sh helm kubelet kube-proxy qemu-system-x86_64 ip prometheus-with-discovery sushy-emulator
	@xtask/drill/base.sh >/dev/null
ifndef NODEMEND_STATIC
	scripts/image.sh drill.invalid/nodemend:$(VERSION) target/drill-image.tar
endif
	cargo run --locked --example drill -- $(if $(filter 1,$(KEEP)),--keep) $(DRILL)

# Most tests wait more than they compute, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 5
# The tests that break each write or request of a repair in turn break only one in this many.
ONE_IN ?= 1
test: tools
	@scripts/tools.sh moto_server sushy-emulator chromedriver
	tests/rules.sh
	tests/tools.sh
	@# Each test starts an API server, which spends a fifth of its time collecting garbage unless GOGC is raised.
	GOGC=600 NODEMEND_ONE_IN=$(ONE_IN) RUST_TEST_THREADS=$(TEST_THREADS) cargo test --locked --workspace

# The oldest release that an upgrade may start from, and a rollback return to. It is built once.
OLD_COMMIT := 9deece1
OLD_BINARY := target/upgrade/nodemend-$(OLD_COMMIT)
upgrade-test: tools
	cargo build --locked --bin nodemend --example upgrade
	test -x $(OLD_BINARY) || scripts/build-commit.sh $(OLD_COMMIT) $(OLD_BINARY)
	cargo run --locked --example upgrade -- $(OLD_BINARY)

# SEEDS=7..8 replays one seed. Those from a million on have the steps beyond the reboot, and from two million on they are small.
SEEDS ?= 0..100000,1000000..1020000,2000000..2100000
soak:
	NODEMEND_SEEDS=$(SEEDS) cargo test --locked --profile soak --lib chaos -- --nocapture

# BENCH names the parts to run: backtest, churn, request, scale, fleet.
bench: tools
	$(BUILD_STATIC) --bin nodemend --example bench
	target/$(TARGET)/release/examples/bench $(BENCH)

# Both readers at once. An input that fails is left in target/fuzzed.
FUZZ_SECONDS ?= 600
COVERAGE := -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
fuzz:
	RUSTFLAGS="$(COVERAGE)" cargo build --locked --profile fuzz --package fuzz --features libfuzzer --example fuzz --target $(TARGET)
	$(MAKE) --jobs=2 fuzz-notification fuzz-policy

fuzz-%:
	@mkdir -p target/fuzzed/$*
	NODEMEND_FUZZ=$* target/$(TARGET)/fuzz/examples/fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=target/fuzzed/$*- target/fuzzed/$* tests/data/seeds/$*

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	@scripts/tools.sh shellcheck
	.tools/bin/shellcheck $(SHELL_SCRIPTS)

generate:
	UPDATE_GOLDEN=1 cargo test --locked --test generated
