//! Copies the CRDs and the RBAC objects of a process's first API server into the etcd of each later
//! one, before it starts. Validating and creating them is much of the work of a start.

use std::sync::OnceLock;

use anyhow::Result;

use super::etcd::{Contents, Etcd};
use crate::wait::eventually;

pub(super) const DEFINITIONS: &str = "/registry/apiextensions.k8s.io/";
const PREFIXES: [&str; 3] = [DEFINITIONS, "/registry/clusterrole", "/registry/role"];

static SEED: OnceLock<Seed> = OnceLock::new();

pub struct Seed(Contents);

impl Seed {
    pub fn get() -> Option<&'static Self> {
        SEED.get()
    }

    /// The CRDs must be served, and no test may have used this etcd yet.
    pub async fn take_from(etcd: &Etcd) -> Result<()> {
        let mut contents = etcd.contents().await?;
        contents.retain(|key, _| PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        SEED.get_or_init(|| Self(contents));
        Ok(())
    }

    pub(super) async fn write_to(&self, etcd: &Etcd) -> Result<()> {
        let changes = Vec::from_iter(self.0.iter().map(|(key, value)| (key, Some(value))));
        eventually("etcd takes its seed", async || {
            etcd.write(&changes).await.map(drop)
        })
        .await
    }
}
