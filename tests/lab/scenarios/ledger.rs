//! A StatefulSet whose one pod keeps signing a file on a volume that every host can reach.

use std::fs;

use anyhow::{Result, ensure};

use crate::census::Census;
use crate::lab::{Lab, eventually};
use crate::shell::STATE;

pub struct Ledger {
    /// Where the pod ran at first.
    pub node: String,
    census: Census,
    /// How many lines earlier scenarios left.
    skipped: usize,
}

fn signatures() -> Result<Vec<String>> {
    let file = fs::read_to_string(format!("{STATE}/volume/ledger"))?;
    Ok(file.lines().map(String::from).collect())
}

impl Ledger {
    pub async fn start(lab: &Lab) -> Result<Self> {
        lab.apply_file("ledger.yaml").await?;
        let node = lab.ready_pods("ledger", 1).await?.remove(0);
        let skipped = eventually("the pod signs", async || {
            signatures().map(|it| Some(it.len()))
        })
        .await?;
        let ledger = Self {
            node,
            census: Census::start("ledger"),
            skipped,
        };
        ledger.signed_on(&ledger.node).await?;
        Ok(ledger)
    }

    /// Waits for a new line from this node.
    pub async fn signed_on(&self, node: &str) -> Result<()> {
        let (known, prefix) = (signatures()?.len(), format!("{node}/"));
        eventually(&format!("the ledger is signed on {node}"), async || {
            Ok(signatures()?
                .iter()
                .skip(known)
                .any(|it| it.starts_with(&prefix)))
        })
        .await
    }

    /// Fails unless the pod has moved once, and its two instances never ran at the same time.
    pub async fn ensure_moved(self, lab: &Lab) -> Result<()> {
        let node = lab.ready_pods("ledger", 1).await?.remove(0);
        ensure!(node != self.node, "the pod is still on {node}");
        self.signed_on(&node).await?;

        let history = self.census.finish()?;
        let counts: Vec<_> = history.iter().map(|pods| pods.len()).collect();
        ensure!(
            counts == [1, 0, 1],
            "its processes were, in turn: {history:?}"
        );
        let mut turns = signatures()?.split_off(self.skipped);
        turns.dedup();
        ensure!(
            turns.len() == 2,
            "the ledger was signed in {} turns",
            turns.len()
        );
        println!(
            "   the pod stopped on {}, and only then ran on {node}",
            self.node
        );
        Ok(())
    }
}
