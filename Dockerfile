# Any image with Rust 1.95, a C compiler, glibc 2.36 or later and CA certificates can build nodemend.
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
# Cargo reads the manifest of every workspace member, but builds none of these.
COPY fuzz/Cargo.toml fuzz/
COPY testkit/Cargo.toml testkit/
COPY xtask/Cargo.toml xtask/
COPY src src
COPY rules/node-faults.yaml rules/
# The caches keep the compiled dependencies from one build to the next.
# Cargo goes by file times, so without `touch` it could take another checkout's binary for this one's.
# With an explicit target, RUSTFLAGS leaves build scripts and procedural macros alone.
# Each agent locks its whole binary in memory, and packing the relocations makes that 0.6 MiB smaller.
# An older glibc cannot start such a binary, so it is run once here.
RUN --mount=type=cache,id=nodemend-crates,target=/usr/local/cargo/registry \
    --mount=type=cache,id=nodemend-target,target=/src/target,sharing=locked \
    target="$(uname -m)-unknown-linux-gnu" \
 && touch src/lib.rs src/main.rs \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo rustc --release --locked --package nodemend --bin nodemend --target "$target" \
    -- -C link-arg=-Wl,-z,pack-relative-relocs \
 && cp "target/$target/release/nodemend" /nodemend \
 && /nodemend --version

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /nodemend /nodemend
USER 65532:65532
ENTRYPOINT ["/nodemend"]
