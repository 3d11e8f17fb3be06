set positional-arguments

# List the recipes
default:
    @just --list

# Repair two broken workers in a local cluster; --keep leaves it up
demo *args:
    cargo demo "$@"

# Run every test, or those whose names match
test *args:
    cargo test --workspace "$@"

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
    cargo run --release --bin simulate -- "$@"

# Measure the release build: everything, or the parts named
bench *args:
    cargo run --release --bin bench -- "$@"

# Check formatting, and lint Rust, Python and deploy/
lint:
    .ci/run format clippy python deploy alerts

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
