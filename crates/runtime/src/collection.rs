//! kube's `Api`, with a time limit on each call, paging, and errors that name the call.
//!
//! `Api` logs a body that it cannot decode, so the binary turns kube's client log off for good.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{
    ApiResource, DeleteParams, Evict, EvictParams, ListParams, ObjectMeta, Patch, PatchParams,
    PostParams, Preconditions,
};
use kube::core::{DeserializeGuard, DynamicResourceScope, GroupVersionKind, ListMeta, Request};
use kube::{Api, Client, Resource};
use noderepair_api::Time;
use noderepair_fleet::NodeView;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ApiError;
use crate::caller::caller;

const TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const PAGE: u32 = 500;
/// Small, because a page of Nodes is mostly image lists, and sets the peak of memory.
const PAGE_OF_NODES: u32 = 100;

/// kube sets no read time-out of its own.
pub async fn bounded<T>(
    call: impl Future<Output = Result<T, impl Into<ApiError>>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(result) => result.map_err(Into::into),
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

/// Lets `Api` decode straight into a small type, which has no `ObjectMeta` and is no `Resource`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct Trimmed<T, const METADATA: bool> {
    pub view: T,
    /// `Resource` must lend one out. `Api` never reads it.
    #[serde(skip)]
    empty: ObjectMeta,
}

impl<T, const METADATA: bool> Resource for Trimmed<T, METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(of: &ApiResource) -> Cow<'_, str> {
        Cow::from(&of.kind)
    }

    fn group(of: &ApiResource) -> Cow<'_, str> {
        Cow::from(&of.group)
    }

    fn version(of: &ApiResource) -> Cow<'_, str> {
        Cow::from(&of.version)
    }

    fn plural(of: &ApiResource) -> Cow<'_, str> {
        Cow::from(&of.plural)
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.empty
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.empty
    }
}

/// Shows nothing, since it may be a Secret.
impl<T, const METADATA: bool> std::fmt::Debug for Trimmed<T, METADATA> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl<const METADATA: bool> Evict for Trimmed<IgnoredAny, METADATA> {}

/// The objects of one kind, perhaps narrowed, read as `T`. With `METADATA`, nothing else is fetched.
#[derive(Clone)]
pub struct Collection<T, const METADATA: bool = false> {
    client: Client,
    pub(crate) resource: ApiResource,
    namespace: Option<String>,
    pub(crate) filter: ListParams,
    page: u32,
    protobuf: Option<Decode<T>>,
}

type Page<T> = (Vec<T>, ListMeta);
type Decode<T> = fn(Bytes) -> Option<Page<T>>;

/// Where the API server takes an answer from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Etcd,
    WatchCache,
}

impl Collection<NodeView> {
    pub fn nodes(client: &Client) -> Self {
        Self {
            page: PAGE_OF_NODES,
            protobuf: Some(NodeView::decode_list),
            ..Self::all::<Node>(client)
        }
    }
}

impl<T> Collection<T> {
    pub fn all<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::of(client, ApiResource::erase::<K>(&()), None)
    }

    pub fn within<K: Resource<DynamicType = ()>>(client: &Client, namespace: &str) -> Self {
        Self::of(client, ApiResource::erase::<K>(&()), Some(namespace))
    }

    /// For kinds that have no Rust type. `path` is like `apps/v1/deployments`.
    pub fn at(client: &Client, path: &str, namespace: Option<&str>) -> Self {
        let (api_version, plural) = path.rsplit_once('/').unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, "");
        Self::of(
            client,
            ApiResource::from_gvk_with_plural(&kind, plural),
            namespace,
        )
    }

    fn of(client: &Client, resource: ApiResource, namespace: Option<&str>) -> Self {
        Self {
            client: client.clone(),
            resource,
            namespace: namespace.map(Into::into),
            filter: ListParams::default(),
            page: PAGE,
            protobuf: None,
        }
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.filter.label_selector = Some(selector.into());
        self
    }

    pub fn fields(mut self, selector: &str) -> Self {
        self.filter.field_selector = Some(selector.into());
        self
    }

    pub fn metadata_only(self) -> Collection<T, true> {
        Collection {
            client: self.client,
            resource: self.resource,
            namespace: self.namespace,
            filter: self.filter,
            page: PAGE,
            protobuf: None,
        }
    }
}

impl<T: Clone + DeserializeOwned, const METADATA: bool> Collection<T, METADATA> {
    pub(crate) fn api<R>(&self) -> Api<Trimmed<R, METADATA>> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }

    async fn call<R>(
        &self,
        verb: &str,
        name: &str,
        call: impl Future<Output = kube::Result<R>>,
    ) -> Result<R, ApiError> {
        let operation = || format!("{verb} {} {name}", self.resource.plural);
        (bounded(call).await).map_err(|error| error.context(operation().trim_end()))
    }

    pub async fn get(&self, name: &str) -> Result<Option<T>, ApiError> {
        match self.call("get", name, self.api().get(name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => Ok(Some(found?.view)),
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
        let page = self.call("list", "", self.api::<T>().list(&params)).await?;
        Ok(page.metadata.resource_version.unwrap_or_default())
    }

    pub(crate) async fn list_with_version(&self) -> Result<(Vec<T>, String), ApiError> {
        let (mut items, mut params) = (Vec::new(), self.filter.clone().limit(self.page));
        // Each page of protobuf takes over the memory of the last.
        let mut buffer = Bytes::new();
        loop {
            let binary = self.protobuf_page(&params, &mut buffer);
            let (page, metadata) = match self.call("list", "", binary).await? {
                Some(page) => page,
                None => self.json_page(&params).await?,
            };
            items.extend(page);
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((items, metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// `None` if the page is to be asked for as JSON, which is also how a refusal can be read.
    async fn protobuf_page(
        &self,
        params: &ListParams,
        last: &mut Bytes,
    ) -> kube::Result<Option<Page<T>>> {
        let request = Request::new(self.api::<T>().resource_url()).list(params);
        let (Some(decode), Ok(mut request)) = (self.protobuf, request) else {
            return Ok(None);
        };
        let format = http::HeaderValue::from_static("application/vnd.kubernetes.protobuf");
        request.headers_mut().insert(http::header::ACCEPT, format);
        let mut stream = std::pin::pin!(match self.client.request_stream(request).await {
            Err(kube::Error::Api(_) | kube::Error::FromUtf8(_)) => return Ok(None),
            stream => stream?,
        });
        let mut body = BytesMut::from(std::mem::take(last));
        body.clear();
        // `read_to_end` would zero the spare room again for every chunk.
        loop {
            let chunk = stream.fill_buf().await.map_err(kube::Error::ReadEvents)?;
            let length = chunk.len();
            if length == 0 {
                *last = body.freeze();
                return Ok(decode(last.clone()));
            }
            body.extend_from_slice(chunk);
            stream.consume_unpin(length);
        }
    }

    async fn json_page(&self, params: &ListParams) -> Result<Page<T>, ApiError> {
        let page = self.call("list", "", self.api().list(params)).await?;
        let items = page.items.into_iter().map(|it| it.view);
        Ok((items.collect(), page.metadata))
    }

    pub async fn create(&self, name: &str, object: &impl Serialize) -> Result<T, ApiError> {
        // `Api` sends the type that it reads, and `T` may lack fields of the object.
        let body = serde_json::to_value(object).and_then(serde_json::from_value);
        let create = async {
            let body: Trimmed<Value, METADATA> = body.map_err(kube::Error::SerdeError)?;
            let created = self.api().create(&post_params(), &body).await?;
            serde_json::from_value(created.view).map_err(kube::Error::SerdeError)
        };
        self.call("create", name, create).await
    }

    /// A merge patch. One that names `metadata.resourceVersion` applies to that version only.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<T, ApiError> {
        let (api, params, patch) = (
            self.api(),
            PatchParams::apply(&caller("-")),
            Patch::Merge(patch),
        );
        Ok(self
            .call("patch", name, api.patch(name, &params, &patch))
            .await?
            .view)
    }

    /// Applies only to the version that `object` names. The API server ignores the spec.
    pub async fn replace_status(&self, name: &str, object: &impl Serialize) -> Result<T, ApiError> {
        let (api, params) = (self.api(), post_params());
        let replace = api.replace_subresource("status", name, &params, object);
        Ok(self.call("update the status of", name, replace).await?.view)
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
            ..DeleteParams::background().preconditions(only(uid))
        };
        let api = self.api::<IgnoredAny>();
        match self.call("delete", name, api.delete(name, &params)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn evict(&self, name: &str, uid: &str, dry_run: bool) -> Result<(), ApiError> {
        let params = EvictParams {
            delete_options: Some(DeleteParams::default().preconditions(only(uid))),
            post_options: PostParams {
                dry_run,
                ..PostParams::default()
            },
        };
        let api = self.api::<IgnoredAny>();
        (self.call("evict", name, api.evict(name, &params)).await).map(drop)
    }
}

fn post_params() -> PostParams {
    PostParams {
        field_manager: Some(caller("-")),
        ..PostParams::default()
    }
}

fn only(uid: &str) -> Preconditions {
    Preconditions {
        uid: Some(uid.into()),
        resource_version: None,
    }
}
