# docker build --target weir        -t REGISTRY/weir:TAG .
# docker build --target weir-server -t REGISTRY/weir-server:TAG .
# docker build --target weir-server-cuda -t REGISTRY/weir-server:TAG-cuda .
# On arm64, llama.cpp needs GCC 14.
ARG RUST_IMAGE=rust:1.95-trixie
ARG CUDA_BUILD_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG CUDA_IMAGE=nvidia/cuda:13.0.0-base-ubuntu24.04

FROM ${RUST_IMAGE} AS rust

FROM rust AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake libclang-dev
WORKDIR /src
COPY . .
RUN cargo build --locked --release --workspace --features weir-server/every-cpu \
 && images/assemble.sh /out/weir target/release/weir-operator target/release/weir-sidecar target/release/weir-gateway \
 && images/assemble.sh /out/weir-server target/release/weir-server

FROM scratch AS weir
COPY --from=build /out/weir /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["weir-operator"]

FROM scratch AS weir-server
COPY --from=build /out/weir-server /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["weir-server"]

# Without BuildKit, Docker builds every stage above its target, so these stay below the others.
FROM ${CUDA_BUILD_IMAGE} AS build-cuda
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates cmake libclang-dev
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
# T4, A100, A10, L4 and L40, H100 and H200, and code that newer GPUs compile for themselves.
ARG CMAKE_CUDA_ARCHITECTURES="75-real;80-real;86-real;89-real;90"
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p weir-server --features cuda

FROM ${CUDA_IMAGE} AS weir-server-cuda
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --from=build-cuda /src/target/release/weir-server /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["weir-server"]

# The default target.
FROM weir
