//! The sandbox's own tests. None of them needs the operator.

mod cloud;
mod cluster;
mod etcd;
mod processes;

use noderepair_sandbox::{Builder, Sandbox};

fn bare() -> Builder {
    Sandbox::builder().without_crds().without_operator()
}
