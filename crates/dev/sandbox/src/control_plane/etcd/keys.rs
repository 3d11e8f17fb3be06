//! Reading and writing what the API server stores, behind its back.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Etcd;
use crate::objects::elements;

/// etcd's limit on the operations of one transaction.
const MOST_OPERATIONS: usize = 128;

/// Each key with its value. Values stay in base64, since they are only put back.
pub type Contents = BTreeMap<String, Value>;

/// Each key with the revision of its last write.
pub type Revisions = BTreeMap<String, Value>;

impl Etcd {
    pub(crate) async fn contents(&self) -> Result<Contents> {
        self.field_by_key("value").await
    }

    pub(crate) async fn revisions(&self) -> Result<Revisions> {
        self.field_by_key("mod_revision").await
    }

    async fn field_by_key(&self, field: &str) -> Result<BTreeMap<String, Value>> {
        let [key, end] = ["/registry/", "/registry0"].map(|it| BASE64_STANDARD.encode(it));
        let range = json!({"key": key, "range_end": end, "keys_only": field != "value"});
        let reply = self.call_any("kv/range", range).await?;
        let entry = |it: &Value| {
            let key = BASE64_STANDARD.decode(it["key"].as_str().unwrap_or_default())?;
            Ok((String::from_utf8(key)?, it[field].clone()))
        };
        elements(&reply["kvs"]).map(entry).collect()
    }

    /// Puts each key that has a value, and deletes the others. Returns the revisions of those put.
    pub(crate) async fn write(&self, changes: &[(&String, Option<&Value>)]) -> Result<Revisions> {
        let mut revisions = Revisions::new();
        for batch in changes.chunks(MOST_OPERATIONS) {
            let operations = batch.iter().map(|(key, value)| {
                let key = BASE64_STANDARD.encode(key);
                match value {
                    Some(value) => json!({"request_put": {"key": key, "value": value}}),
                    None => json!({"request_delete_range": {"key": key}}),
                }
            });
            let transaction = json!({"success": Vec::from_iter(operations)});
            let reply = self.call_any("kv/txn", transaction).await?;
            for (key, _) in batch.iter().filter(|(_, value)| value.is_some()) {
                revisions.insert((*key).clone(), reply["header"]["revision"].clone());
            }
        }
        Ok(revisions)
    }
}
