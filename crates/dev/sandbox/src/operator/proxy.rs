//! The operator's way to the API server. It adds no credentials: the operator's token passes through.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{Method, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::control_plane::access::Endpoint;
use crate::fault::{Call, Injected, Rule, Traffic};
use crate::gate::{Destination, Passage};
use crate::host::network::listen;
use crate::serve;

/// An HTTP proxy between one operator and the API server.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    upstream: kube::Client,
    traffic: Traffic,
    passage: Passage,
    down: watch::Sender<bool>,
    silence: watch::Sender<()>,
    exec: Mutex<Option<Arc<dyn Exec>>>,
}

/// Runs commands in some pods, as their kubelet would.
pub(crate) trait Exec: Send + Sync {
    fn serves(&self, path: &str) -> bool;

    /// `upstream` carries no credentials of its own.
    fn answer(
        self: Arc<Self>,
        upstream: kube::Client,
        request: Request,
    ) -> BoxFuture<'static, Result<Response>>;
}

impl Proxy {
    pub(crate) fn start(
        endpoint: &Endpoint,
        host: Ipv4Addr,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Self> {
        let (listener, address) = listen(host)?;
        let proxy = Self(Arc::new(Shared {
            address,
            upstream: endpoint.client(None)?.0,
            traffic: Traffic::default(),
            passage: Passage::default(),
            down: watch::Sender::new(false),
            silence: watch::Sender::new(()),
            exec: Mutex::default(),
        }));
        let router = Router::new().fallback(handle).with_state(proxy.clone());
        let shared = proxy.clone();
        runtime.spawn(serve::accept(listener, move |stream| {
            shared
                .clone()
                .until_outage(serve::connection(stream, router.clone()))
        }));
        Ok(proxy)
    }

    /// Its plain-HTTP URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }

    /// Cuts every connection, and each new one, until [`Proxy::come_back`].
    pub fn go_down(&self) {
        self.0.down.send_replace(true);
    }

    /// Ends an outage.
    pub fn come_back(&self) {
        self.0.down.send_replace(false);
    }

    /// The watches that are open now stay open but never deliver another byte. Later ones work.
    pub fn silence_watches(&self) {
        self.0.silence.send_replace(());
    }

    /// Puts a fault in force. To stop the operator just after its fifth write:
    /// `Fault::HangAfter.on("WRITE").after(4)`.
    pub fn inject(&self, rule: Rule) -> Injected {
        self.0.traffic.inject(rule)
    }

    /// The requests so far that match a pattern (see [`Call::matches`]); `*` gives them all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.0.traffic.calls(pattern)
    }

    pub(crate) fn passage(&self) -> &Passage {
        &self.0.passage
    }

    pub(crate) fn answer_exec(&self, exec: Arc<dyn Exec>) {
        *self.0.exec.lock() = Some(exec);
    }

    async fn until_outage(self, work: impl Future) {
        let mut down = self.0.down.subscribe();
        tokio::select! {
            biased;
            _ = down.wait_for(|down| *down) => {}
            _ = work => {}
        }
    }

    async fn forward(&self, mut request: Request) -> Result<Response> {
        let exec = self.0.exec.lock().clone();
        if let Some(exec) = exec.filter(|it| it.serves(request.uri().path())) {
            return exec.answer(self.0.upstream.clone(), request).await;
        }
        let is_watch = crate::fault::asks_for_watch(request.uri().query().unwrap_or_default());
        let mut silence = self.0.silence.subscribe();
        let downstream = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        head.headers.remove(header::TRANSFER_ENCODING);
        head.extensions.clear();
        let body = to_bytes(body, usize::MAX).await?;
        let (method, path) = (head.method.clone(), head.uri.path().to_owned());
        let is_write = method != Method::GET && !is_dry_run(&head, &body);
        let sent = self.0.upstream.send(Request::from_parts(head, body.into()));
        if is_write {
            let effect = async {
                sent.await
                    .map_or_else(|_| serve::hang_up(), |it| it.map(Body::new))
            };
            let passage = self.passage();
            return Ok(passage
                .pass(Destination::Kubernetes, &method, &path, effect)
                .await);
        }
        let mut response = sent.await?;

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let upstream = hyper::upgrade::on(&mut response);
            tokio::spawn(self.clone().until_outage(tunnel(downstream, upstream)));
        }
        let response = response.map(Body::new);
        if !is_watch || !response.status().is_success() {
            return Ok(response);
        }
        let silenced = silence.clone();
        Ok(response.map(|body| {
            let events = body
                .into_data_stream()
                .take_until(async move { silence.changed().await });
            let end = stream::poll_fn(move |_| match silenced.has_changed() {
                Ok(true) => std::task::Poll::Pending,
                _ => std::task::Poll::Ready(None),
            });
            Body::from_stream(events.chain(end))
        }))
    }
}

/// A deletion carries its options in its body.
fn is_dry_run(head: &Parts, body: &[u8]) -> bool {
    let options = || serde_json::from_slice::<Value>(body).unwrap_or_default();
    head.uri.query().is_some_and(|it| it.contains("dryRun="))
        || (head.method == Method::DELETE && options()["dryRun"][0] == "All")
}

async fn handle(State(proxy): State<Proxy>, request: Request) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let effect = async {
        proxy
            .forward(request)
            .await
            .unwrap_or_else(|_| serve::hang_up())
    };
    let refuse = |code: StatusCode, reason: Option<&str>| {
        let reason = reason.unwrap_or("TooManyRequests");
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code.as_u16(),
            "reason": reason,
            "message": format!("injected fault: {reason}"),
        });
        (code, Json(status)).into_response()
    };
    proxy.0.traffic.answer(&method, &uri, effect, refuse).await
}

async fn tunnel(downstream: OnUpgrade, upstream: OnUpgrade) -> Result<()> {
    let (downstream, upstream) = tokio::try_join!(downstream, upstream)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(downstream), &mut TokioIo::new(upstream))
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::api::{Api, WatchEvent, WatchParams};
    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;
    use crate::{Fault, Sandbox, eventually};

    #[tokio::test]
    async fn the_proxy_passes_traffic_except_as_told() -> Result<()> {
        let sandbox = Sandbox::builder()
            .without_crds()
            .without_operator()
            .start()
            .await?;
        let (proxy, _) = sandbox.add_proxy()?;
        let mut config = kube::Config::new(proxy.url().parse()?);
        config.auth_info.token = Some(sandbox.control_plane.api_server.tokens.admin.clone().into());
        let maps: Api<ConfigMap> = Api::default_namespaced(config.try_into()?);
        let create = async |name: &str| {
            let map = serde_json::from_value(json!({"metadata": {"name": name}}))?;
            anyhow::Ok(maps.create(&Default::default(), &map).await?)
        };
        let watch = async || {
            maps.watch(&WatchParams::default(), "0")
                .await
                .map(StreamExt::boxed)
        };

        let mut old = watch().await?;
        create("first").await?;
        assert!(matches!(old.next().await, Some(Ok(WatchEvent::Added(_)))));
        proxy.silence_watches();
        create("second").await?;
        assert!(matches!(
            watch().await?.next().await,
            Some(Ok(WatchEvent::Added(_)))
        ));
        assert!(timeout(Duration::from_secs(1), old.next()).await.is_err());

        proxy.go_down();
        assert!(!matches!(old.next().await, Some(Ok(_))));
        assert!(maps.get("first").await.is_err());
        proxy.come_back();
        eventually("calls work again", async || {
            Ok(maps.get("first").await.map(drop)?)
        })
        .await?;

        proxy.inject(Fault::LostReply.on("WRITE").after(1));
        create("third").await?;
        assert!(create("fourth").await.is_err());
        sandbox.get("configmap", "fourth").await?;
        assert_eq!(proxy.calls("POST /**/configmaps").len(), 4);
        assert_eq!(proxy.calls("WATCH").len(), 2);

        // The API server also offers watches over WebSocket, which needs no kubelet.
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let response = client
            .get(format!(
                "{}/api/v1/configmaps?watch=true&resourceVersion=0",
                proxy.url()
            ))
            .bearer_auth(&sandbox.control_plane.api_server.tokens.admin)
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("origin", proxy.url())
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
            .send()
            .await?;
        let final_text_frame = 0x81;
        assert_eq!(response.upgrade().await?.read_u8().await?, final_text_frame);
        Ok(())
    }
}
