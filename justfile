set positional-arguments

# List the recipes
default:
    @just --list

# Repair two broken workers in a local cluster; --keep leaves it up
demo *args:
    cargo demo "$@"

# Run the tests that CI runs, or those whose names match
test *args:
    cargo test --workspace "$@"

# Run the tests that depend most on etcd with etcd 3.5
test-etcd:
    NODEREPAIR_SANDBOX_ETCD=3.5 cargo test --workspace --test e2e -- --include-ignored control_plane:: large_clusters:: outages:: slots::

# Purge a host from a real Ceph cluster, which this installs
test-ceph *args:
    tests/ceph/run "$@"

# Run whole repairs against independent cloud servers: all, or those named
test-clouds *services:
    tests/clouds/run "$@"

# Repair a real kubeadm cluster, as root: every scenario, or those whose names match
test-lab *filters:
    tests/lab/run "$@"

# Kill the operator around every write of every step; this is slow
test-crash filter="":
    cargo test --workspace --test e2e -- --include-ignored --show-output "crashes::$1" --skip rolling_upgrade

# Build the last release, and have it and this build take turns at the same repairs
test-upgrade filter="":
    tests/released/rolling-upgrade "$1"

# Run the main path, or the tests named, on the oldest supported Kubernetes
test-oldest *tests:
    tests/released/oldest-kubernetes "$@"

# Check the safety promises on 100,000 simulated seeds; --replay SEED shows one
simulate *args:
    cargo run --config .cargo/static.toml --config .cargo/simulate.toml --release --bin simulate -- "$@"

# Measure the release build: everything, or the parts named
bench *args:
    cargo dist
    NODEREPAIR_BIN=target/$(rustc --print host-tuple)/release/noderepair cargo run --config .cargo/static.toml --release --bin bench -- "$@"

# Run the checks that compile nothing, which take under a minute
quick:
    .ci/run format python deploy alerts dependencies

# Run those, and lint the Rust code and its documentation
lint: quick
    .ci/run clippy docs

# Format the Rust code
fmt:
    cargo fmt --all

# Write crds/ from the types in crates/api, and the plain manifests from the chart
generate:
    NODEREPAIR_REGENERATE=1 cargo test --workspace --test generated
    .ci/run generate

# Run what CI runs
ci:
    .ci/run

# Check that a tag such as v0.2.0 is the version of the crates and of the chart
release-check tag:
    deploy/release check "$@"

# Build both images for this architecture, push them, and pack their command line
release-images tag image:
    deploy/release images "$@"

# Build and pack the command line for this computer
release-cli tag:
    deploy/release cli "$@"

# Join the pushed images of both architectures under one tag
release-index tag image:
    deploy/release index "$@"

# Write the chart, install.yaml, the krew manifest and the checksums
release-files tag image url:
    deploy/release files "$@"
