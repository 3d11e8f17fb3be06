//! Reading and writing what the API server stores, behind its back.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Etcd;
use crate::objects::elements;

/// Each key with its value. Values stay in base64, since they are only compared and put back.
pub type Contents = BTreeMap<Vec<u8>, Value>;

impl Etcd {
    pub(crate) async fn contents(&self) -> Result<Contents> {
        let [key, end] = ["/registry/", "/registry0"].map(|it| BASE64_STANDARD.encode(it));
        let range = json!({"key": key, "range_end": end});
        let reply = self.call_any("kv/range", range).await?;
        let entry = |it: &Value| {
            let key = BASE64_STANDARD.decode(it["key"].as_str().unwrap_or_default())?;
            Ok((key, it["value"].clone()))
        };
        elements(&reply["kvs"]).map(entry).collect()
    }

    pub(crate) async fn put(&self, key: &[u8], value: &Value) -> Result<()> {
        let request = json!({"key": BASE64_STANDARD.encode(key), "value": value});
        self.call_any("kv/put", request).await.map(drop)
    }

    pub(crate) async fn delete(&self, key: &[u8]) -> Result<()> {
        let request = json!({"key": BASE64_STANDARD.encode(key)});
        self.call_any("kv/deleterange", request).await.map(drop)
    }
}
