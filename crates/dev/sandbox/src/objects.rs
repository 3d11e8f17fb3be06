//! Reading and writing any kind of object as JSON.

use std::fmt::Display;
use std::fs;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::host::workspace_root;
use crate::rest::{Rest, tolerate};
use crate::wait::eventually;

/// A client that names objects as kubectl does. `kind` is a kind, plural or short name, in any
/// case. `name` is `NAME`, or `NAMESPACE/NAME` outside the default namespace.
pub struct Objects {
    rest: Rest,
    resources: Mutex<Vec<Resource>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    aliases: Vec<String>,
    namespaced: bool,
}

impl Resource {
    fn collection(&self, namespace: Option<&str>) -> String {
        let root = root(&self.api_version);
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{root}/namespaces/{namespace}/{}", self.plural),
            None => format!("{root}/{}", self.plural),
        }
    }
}

fn root(api_version: &str) -> String {
    let prefix = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    format!("/{prefix}/{api_version}")
}

impl Objects {
    pub(crate) fn new(rest: Rest) -> Self {
        Self {
            rest,
            resources: Mutex::default(),
        }
    }

    /// For a cluster that is not a sandbox's.
    pub fn through(client: kube::Client) -> Self {
        Self::new(Rest(client))
    }

    /// A typed client with full rights. It does not retry.
    pub fn client(&self) -> kube::Client {
        self.rest.0.clone()
    }

    /// Applies YAML documents, a `json!` value or a builder, server-side and strictly. The error
    /// of a refused object is the API server's own message.
    pub async fn apply(&self, manifest: impl Display) -> Result<()> {
        for object in parse(&manifest.to_string())? {
            let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
            let kind = text("/kind").context("an object has no kind")?;
            let name = text("/metadata/name").context("an object has no metadata.name")?;
            let api_version = text("/apiVersion").context("an object has no apiVersion")?;
            let namespace = text("/metadata/namespace").unwrap_or("default");
            let collection = self
                .resource(kind, Some(api_version))
                .await?
                .collection(Some(namespace));
            self.rest
                .apply(&format!("{collection}/{name}"), &object)
                .await?;
        }
        Ok(())
    }

    /// Applies the repository's `crds/`, and waits until the kinds are served.
    pub async fn install_crds(&self) -> Result<()> {
        for definition in definitions()? {
            self.apply(definition).await?;
        }
        self.wait_for_crds().await
    }

    pub(crate) async fn wait_for_crds(&self) -> Result<()> {
        let definitions = definitions()?.iter();
        for plural in definitions.filter_map(|it| it["spec"]["names"]["plural"].as_str()) {
            eventually(&format!("{plural} are served"), async || {
                self.list(plural).await.map(drop)
            })
            .await?;
        }
        Ok(())
    }

    /// The object; an error if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.rest.get(&self.path(kind, name).await?).await
    }

    /// The object, if there is one.
    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        tolerate(404, self.rest.get(&self.path(kind, name).await?).await)
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.select(kind, "").await
    }

    /// The objects that match a label selector such as `app=web`, in all namespaces.
    pub async fn select(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let collection = self.resource(kind, None).await?.collection(None);
        let path = format!("{collection}?labelSelector={}", selector.replace(' ', "+"));
        Ok(serde_json::from_value(
            self.rest.get(&path).await?["items"].take(),
        )?)
    }

    /// Sends a JSON merge patch, in which `null` removes a field.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.rest
            .merge(&self.path(kind, name).await?, &patch)
            .await
            .map(drop)
    }

    /// Asks for deletion, without waiting for finalizers.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let options = json!({"propagationPolicy": "Background"});
        self.rest
            .delete(&self.path(kind, name).await?, &options)
            .await
            .map(drop)
    }

    /// Waits until the field at a JSON pointer, such as `/status/phase`, has this value, and
    /// returns the object. An absent field equals `Value::Null`.
    pub async fn wait_for(
        &self,
        kind: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<Value> {
        let expected = expected.into();
        eventually(
            &format!("{pointer} of {kind} {name} is {expected}"),
            async || {
                let object = self.get(kind, name).await?;
                let actual = object.pointer(pointer).unwrap_or(&Value::Null);
                ensure!(*actual == expected, "it is {actual}");
                Ok(Some(object))
            },
        )
        .await
    }

    /// Waits until a condition has this status, and returns the condition.
    pub async fn wait_for_condition(
        &self,
        kind: &str,
        name: &str,
        type_: &str,
        status: &str,
    ) -> Result<Value> {
        eventually(&format!("{kind} {name} has {type_}={status}"), async || {
            let object = self.get(kind, name).await?;
            let found = condition(&object, type_);
            ensure!(found["status"] == status, "the condition is {found}");
            Ok(Some(found.clone()))
        })
        .await
    }

    /// Waits until the object does not exist.
    pub async fn wait_until_gone(&self, kind: &str, name: &str) -> Result<()> {
        eventually(&format!("{kind} {name} is gone"), async || {
            Ok(self.find(kind, name).await?.is_none())
        })
        .await
    }

    /// The node of each pod labelled `app=APP` that is Ready and not terminating, sorted.
    pub async fn ready_pod_nodes(&self, app: &str) -> Result<Vec<String>> {
        let pods = self.select("pods", &format!("app={app}")).await?;
        let mut nodes: Vec<String> = pods
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .filter(|pod| condition(pod, "Ready")["status"] == "True")
            .filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned()))
            .collect();
        nodes.sort();
        Ok(nodes)
    }

    /// Waits until `app` has exactly `count` such pods, and returns their nodes.
    pub async fn wait_for_pods(&self, app: &str, count: usize) -> Result<Vec<String>> {
        eventually(&format!("{app} has {count} ready pods"), async || {
            let nodes = self.ready_pod_nodes(app).await?;
            ensure!(nodes.len() == count, "they are on {nodes:?}");
            Ok(Some(nodes))
        })
        .await
    }

    async fn path(&self, kind: &str, name: &str) -> Result<String> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Ok(format!(
            "{}/{name}",
            self.resource(kind, None).await?.collection(Some(namespace))
        ))
    }

    async fn resource(&self, kind: &str, api_version: Option<&str>) -> Result<Resource> {
        let alias = kind.to_lowercase();
        let known = || {
            let resources = self.resources.lock();
            resources
                .iter()
                .filter(|it| api_version.is_none_or(|version| version == it.api_version))
                .find(|it| it.aliases.contains(&alias))
                .cloned()
        };
        if known().is_none() {
            let discovered = self.discover().await?;
            *self.resources.lock() = discovered;
        }
        known().with_context(|| format!("the API server has no kind {kind}"))
    }

    async fn discover(&self) -> Result<Vec<Resource>> {
        let groups = self.rest.0.list_api_groups().await?.groups;
        let versions = groups.into_iter().flat_map(|group| group.versions);
        let lists = join_all(versions.map(|version| async move {
            self.rest
                .0
                .list_api_group_resources(&version.group_version)
                .await
        }))
        .await;
        let core = self.rest.0.list_core_api_resources("v1").await?;
        let mut resources = Vec::new();
        // A group whose definitions are just coming or going fails, and must not hide the others.
        for list in std::iter::once(core).chain(lists.into_iter().flatten()) {
            for resource in list
                .resources
                .into_iter()
                .filter(|it| !it.name.contains('/'))
            {
                let mut aliases = resource.short_names.unwrap_or_default();
                aliases.extend([resource.kind.to_lowercase(), resource.name.clone()]);
                resources.push(Resource {
                    api_version: list.group_version.clone(),
                    plural: resource.name,
                    aliases,
                    namespaced: resource.namespaced,
                });
            }
        }
        Ok(resources)
    }
}

/// The CRDs in the repository's `crds/`.
fn definitions() -> Result<&'static [Value]> {
    static DEFINITIONS: LazyLock<Result<Vec<Value>>> = LazyLock::new(|| {
        let folder = workspace_root().join("crds");
        let mut definitions = Vec::new();
        for entry in
            fs::read_dir(&folder).with_context(|| format!("reading {}", folder.display()))?
        {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "yaml") {
                definitions.extend(parse(&fs::read_to_string(path)?)?);
            }
        }
        definitions.retain(|object| object["kind"] == "CustomResourceDefinition");
        Ok(definitions)
    });
    DEFINITIONS.as_deref().map_err(|error| anyhow!("{error:#}"))
}

/// The objects in YAML documents or in JSON, with lists unpacked.
pub(crate) fn parse(manifest: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = match serde_json::from_str(manifest) {
        Ok(document) => vec![document],
        Err(_) => serde_saphyr::from_multiple(manifest).context("the manifest is not YAML")?,
    };
    Ok(documents
        .into_iter()
        .flat_map(|document| match document["items"].as_array() {
            Some(items) if document["kind"] == "List" => items.clone(),
            _ => vec![document],
        })
        .filter(|object| !object.is_null())
        .collect())
}

/// An object's condition of this type, or `Value::Null`, which can be indexed all the same.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    elements(&object["status"]["conditions"])
        .find(|it| it["type"] == type_)
        .unwrap_or(&Value::Null)
}

/// Whether a Node carries a taint with this key.
pub fn has_taint(node: &Value, key: &str) -> bool {
    elements(&node["spec"]["taints"]).any(|taint| taint["key"] == key)
}

/// The elements of a JSON array; none if it is anything else.
pub(crate) fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
