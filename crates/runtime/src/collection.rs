//! API calls that are bounded in time, and decode straight into whatever small type is asked for.
//!
//! `kube::Api` has no time-out and no paging, and its errors do not name the call.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{
    DeleteParams, EvictParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::{DeserializeGuard, ListMeta, Request};
use kube::{Client, Resource};
use noderepair_api::Time;
use noderepair_fleet::NodeView;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::ApiError;
use crate::queue::caller;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Small, because a page of Nodes is mostly image lists, and sets the peak of memory.
const PAGE: u32 = 100;

/// kube sets no read time-out of its own.
pub async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(ApiError::new(format!(
            "the API server did not answer within {} s",
            TIMEOUT.as_secs()
        ))),
    }
}

/// The metadata that trimmed types keep.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<Time>,
    pub labels: BTreeMap<String, String>,
}

/// What a watch needs to know of an object.
pub trait Named: Clone + DeserializeOwned + Send + Sync + 'static {
    fn uid(&self) -> &str;
    fn version(&self) -> &str;
}

impl Named for NodeView {
    fn uid(&self) -> &str {
        &self.uid
    }

    fn version(&self) -> &str {
        &self.resource_version
    }
}

impl<K: Resource + Clone + DeserializeOwned + Send + Sync + 'static> Named for DeserializeGuard<K> {
    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }
}

/// The objects of one kind, perhaps narrowed, read as `T`.
#[derive(Clone)]
pub struct Collection<T> {
    pub(crate) client: Client,
    pub(crate) request: Request,
    pub(crate) filter: ListParams,
    pub(crate) metadata_only: bool,
    pub(crate) plural: String,
    binary: Option<DecodeList<T>>,
}

/// Reads a page from protobuf, if it can.
type DecodeList<T> = fn(Bytes) -> Option<(Vec<T>, ListMeta)>;

/// Where the API server takes an answer from.
pub enum Source {
    Etcd,
    WatchCache,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl Collection<NodeView> {
    pub fn nodes(client: &Client) -> Self {
        Self {
            binary: Some(NodeView::decode_list),
            ..Self::all::<Node>(client)
        }
    }
}

impl<T: DeserializeOwned> Collection<T> {
    pub fn all<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::at(client, K::url_path(&(), None))
    }

    pub fn within<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Self {
        Self::at(client, K::url_path(&(), Some(namespace)))
    }

    /// A collection by its path, for kinds that have no Rust type.
    pub fn at(client: &Client, path: String) -> Self {
        Self {
            client: client.clone(),
            plural: path.rsplit('/').next().unwrap_or_default().into(),
            request: Request::new(path),
            filter: ListParams::default(),
            metadata_only: false,
            binary: None,
        }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self {
            filter: self.filter.labels(selector),
            ..self
        }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self {
            filter: self.filter.fields(selector),
            ..self
        }
    }

    /// Lists and watches fetch nothing but metadata.
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    /// kube's own `request` holds three copies of the body, and logs one that it cannot decode.
    async fn fetch(
        &self,
        request: http::Request<Vec<u8>>,
        mut buffer: BytesMut,
    ) -> kube::Result<Bytes> {
        let mut stream = std::pin::pin!(self.client.request_stream(request).await?);
        buffer.clear();
        // `read_to_end` would zero the spare room again for every chunk.
        loop {
            let chunk = stream.fill_buf().await.map_err(kube::Error::ReadEvents)?;
            let length = chunk.len();
            if length == 0 {
                return Ok(buffer.freeze());
            }
            buffer.extend_from_slice(chunk);
            stream.consume_unpin(length);
        }
    }

    async fn send<R: DeserializeOwned>(
        &self,
        verb: &str,
        name: &str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<R, ApiError> {
        let result = bounded(async {
            let request = request.map_err(kube::Error::BuildRequest)?;
            let body = self.fetch(request, BytesMut::new()).await?;
            serde_json::from_slice(&body).map_err(kube::Error::SerdeError)
        })
        .await;
        result.map_err(|error| error.context(format!("{verb} {} {name}", self.plural).trim_end()))
    }

    pub async fn get(&self, name: &str) -> Result<Option<T>, ApiError> {
        let request = self.request.get(name, &GetParams::default());
        match self.send("get", name, request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list(&self) -> Result<Vec<T>, ApiError> {
        Ok(self.list_with_version().await?.0)
    }

    /// The version that the collection has reached, from a list that selects nothing.
    pub(crate) async fn version(&self, source: Source) -> Result<String, ApiError> {
        // Selecting by name makes it a look-up of one key, and no object can have this name.
        let nothing = ListParams::default().fields("metadata.name=-");
        let params = match source {
            Source::Etcd => nothing,
            Source::WatchCache => nothing.match_any(),
        };
        let page: Page<IgnoredAny> = self.send("list", "", self.request.list(&params)).await?;
        Ok(page.metadata.resource_version.unwrap_or_default())
    }

    pub(crate) async fn list_with_version(&self) -> Result<(Vec<T>, String), ApiError> {
        let (mut items, mut params) = (Vec::new(), self.filter.clone().limit(PAGE));
        // Each page takes over the memory of the last.
        let mut buffer = Bytes::new();
        loop {
            let page = self.page(&params, &mut buffer).await?;
            items.extend(page.items.unwrap_or_default());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((items, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    async fn page(&self, params: &ListParams, buffer: &mut Bytes) -> Result<Page<T>, ApiError> {
        if self.metadata_only {
            return (self.send("list", "", self.request.list_metadata(params))).await;
        }
        let page = bounded(self.binary_page(params, buffer)).await;
        match page.map_err(|error| error.context(format!("list {}", self.plural)))? {
            Some(page) => Ok(page),
            None => self.send("list", "", self.request.list(params)).await,
        }
    }

    /// `None` if the page is to be asked for as JSON, which is also how a refusal can be read.
    async fn binary_page(
        &self,
        params: &ListParams,
        buffer: &mut Bytes,
    ) -> kube::Result<Option<Page<T>>> {
        let (Some(decode), Ok(mut request)) = (self.binary, self.request.list(params)) else {
            return Ok(None);
        };
        let format = http::HeaderValue::from_static("application/vnd.kubernetes.protobuf");
        request.headers_mut().insert(http::header::ACCEPT, format);
        match self.fetch(request, std::mem::take(buffer).into()).await {
            Ok(body) => {
                *buffer = body.clone();
                Ok(decode(body).map(|(items, metadata)| Page {
                    metadata,
                    items: Some(items),
                }))
            }
            Err(kube::Error::Api(_) | kube::Error::FromUtf8(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn create(&self, name: &str, object: &impl serde::Serialize) -> Result<T, ApiError> {
        self.send(
            "create",
            name,
            self.request.create(&post_params(), encode(object)?),
        )
        .await
    }

    /// A merge patch. One that names `metadata.resourceVersion` applies to that version only.
    pub async fn patch(&self, name: &str, patch: serde_json::Value) -> Result<T, ApiError> {
        self.send(
            "patch",
            name,
            self.request.patch(
                name,
                &PatchParams::apply(&caller("-")),
                &Patch::Merge(patch),
            ),
        )
        .await
    }

    /// Applies only to the version that `object` names. The API server ignores the spec.
    pub async fn replace_status(
        &self,
        name: &str,
        object: &impl serde::Serialize,
    ) -> Result<T, ApiError> {
        let request =
            self.request
                .replace_subresource("status", name, &post_params(), encode(object)?);
        self.send("update the status of", name, request).await
    }

    /// Deletes the object with this UID. One that is gone, or has a successor, is no error.
    pub async fn delete(
        &self,
        name: &str,
        uid: &str,
        grace_period_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        let params = DeleteParams {
            grace_period_seconds,
            preconditions: only(uid),
            ..DeleteParams::background()
        };
        match self
            .send::<IgnoredAny>("delete", name, self.request.delete(name, &params))
            .await
        {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn evict(&self, name: &str, uid: &str, dry_run: bool) -> Result<(), ApiError> {
        let params = EvictParams {
            delete_options: Some(DeleteParams {
                preconditions: only(uid),
                ..DeleteParams::default()
            }),
            post_options: PostParams {
                dry_run,
                ..PostParams::default()
            },
        };
        let request = self.request.evict(name, &params);
        self.send::<IgnoredAny>("evict", name, request)
            .await
            .map(drop)
    }
}

fn post_params() -> PostParams {
    PostParams {
        field_manager: Some(caller("-")),
        ..PostParams::default()
    }
}

fn only(uid: &str) -> Option<Preconditions> {
    Some(Preconditions {
        uid: Some(uid.into()),
        resource_version: None,
    })
}

fn encode(object: &impl serde::Serialize) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(object).map_err(|error| ApiError::new(error.to_string()))
}
