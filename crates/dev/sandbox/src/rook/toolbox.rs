//! Answers `exec` in the toolbox pod, in the WebSocket protocol of a kubelet.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::{Query, Request};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt};
use http::{StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::{Ceph, NAMESPACE};
use crate::operator::proxy::Exec;

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;

/// What goes wrong with a command in the toolbox. The command has no effect.
#[derive(Clone, Copy, Debug)]
pub enum ToolboxFault {
    /// It never ends.
    Hang,
    /// It exits with 0, and prints something that is not JSON.
    Garbage,
    /// It prints without end.
    Flood,
    /// The connection closes before its exit code is sent.
    Disconnect,
}

#[derive(Default)]
pub(super) struct Output {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn success(self) -> Result<Vec<u8>> {
        ensure!(
            self.code == 0,
            "exit code {}: {}",
            self.code,
            String::from_utf8_lossy(&self.stderr).trim()
        );
        Ok(self.stdout)
    }
}

pub(super) struct Toolbox {
    ceph: Arc<Ceph>,
    pods: Api<Pod>,
    log: Mutex<Vec<String>>,
    fault: Mutex<Option<(String, ToolboxFault)>>,
}

/// The pod, if the path is that of an exec in Rook's namespace.
fn exec_pod(path: &str) -> Option<&str> {
    match path.split('/').collect::<Vec<_>>()[..] {
        [
            "",
            "api",
            "v1",
            "namespaces",
            NAMESPACE,
            "pods",
            pod,
            "exec",
        ] => Some(pod),
        _ => None,
    }
}

impl Exec for Toolbox {
    fn serves(&self, path: &str) -> bool {
        exec_pod(path).is_some()
    }

    fn answer(
        self: Arc<Self>,
        upstream: kube::Client,
        request: Request,
    ) -> BoxFuture<'static, Result<Response>> {
        Box::pin(async move { self.exec(&upstream, request).await })
    }
}

impl Toolbox {
    pub(super) fn new(ceph: Arc<Ceph>, client: kube::Client) -> Self {
        Self {
            ceph,
            pods: Api::namespaced(client, NAMESPACE),
            log: Mutex::default(),
            fault: Mutex::default(),
        }
    }

    pub(super) fn commands(&self, prefix: &str) -> Vec<String> {
        self.log
            .lock()
            .iter()
            .filter(|it| it.starts_with(prefix))
            .cloned()
            .collect()
    }

    pub(super) fn set_fault(&self, fault: Option<(String, ToolboxFault)>) {
        *self.fault.lock() = fault;
    }

    async fn exec(
        self: Arc<Self>,
        upstream: &kube::Client,
        mut request: Request,
    ) -> Result<Response> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, _) = request.into_parts();
        let pod = exec_pod(head.uri.path()).context("not an exec")?;
        if !may_exec(upstream, &head.headers, pod).await? {
            return Ok((StatusCode::FORBIDDEN, "pods/exec is forbidden").into_response());
        }
        if !pod.starts_with("rook-ceph-tools-") || self.pods.get_opt(pod).await?.is_none() {
            return Ok((StatusCode::NOT_FOUND, "no such toolbox").into_response());
        }
        let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(&head.uri)?;
        let command = query
            .into_iter()
            .filter(|(key, _)| key == "command")
            .map(|it| it.1)
            .collect();
        let key = head
            .headers
            .get(header::SEC_WEBSOCKET_KEY)
            .context("not a WebSocket")?;
        let response = Response::builder()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(
                header::SEC_WEBSOCKET_ACCEPT,
                derive_accept_key(key.as_bytes()),
            )
            .header(header::SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io")
            .body(Body::empty())?;
        tokio::spawn(self.session(upgrade, command));
        Ok(response)
    }

    async fn session(self: Arc<Self>, upgrade: OnUpgrade, command: Vec<String>) -> Result<()> {
        let mut socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, None)
                .await;
        let (program, arguments) = command.split_first().context("no command")?;
        ensure!(program == "ceph", "the toolbox has no {program}");
        let words: Vec<_> = arguments
            .iter()
            .map(String::as_str)
            .skip_while(|it| it.starts_with("--"))
            .collect();
        let line = words.join(" ");
        let fault = self
            .fault
            .lock()
            .clone()
            .filter(|(prefix, _)| line.starts_with(prefix));
        self.log.lock().push(line);
        let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());

        let output = match fault.map(|(_, fault)| fault) {
            None => self.ceph.run(arguments).await?,
            Some(ToolboxFault::Garbage) => Output {
                stdout: b"<html>\xff".into(),
                ..Output::default()
            },
            Some(ToolboxFault::Flood) => loop {
                socket.send(frame(STDOUT, &[b' '; 1 << 16])).await?;
            },
            Some(ToolboxFault::Hang) => {
                while let Some(Ok(_)) = socket.next().await {}
                return Ok(());
            }
            Some(ToolboxFault::Disconnect) => return Ok(socket.close(None).await?),
        };
        socket.send(frame(STDOUT, &output.stdout)).await?;
        socket.send(frame(STDERR, &output.stderr)).await?;
        socket
            .send(frame(STATUS, status(output.code).to_string().as_bytes()))
            .await?;
        Ok(socket.close(None).await?)
    }
}

/// Asks the API server, which authorizes an exec over WebSocket as `get` and, lately, as `create`.
async fn may_exec(upstream: &kube::Client, headers: &http::HeaderMap, pod: &str) -> Result<bool> {
    let token = headers
        .get(header::AUTHORIZATION)
        .context("no credentials")?;
    for verb in ["get", "create"] {
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb, "namespace": NAMESPACE, "resource": "pods", "subresource": "exec", "name": pod,
        }}});
        let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header(header::AUTHORIZATION, token)
            .header(header::CONTENT_TYPE, "application/json")
            .body(review.to_string().into_bytes())?;
        if upstream.request::<Value>(request).await?["status"]["allowed"] != true {
            return Ok(false);
        }
    }
    Ok(true)
}

fn status(code: i32) -> Value {
    if code == 0 {
        return json!({"metadata": {}, "status": "Success"});
    }
    json!({
        "metadata": {},
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": format!("command terminated with non-zero exit code: {code}"),
        "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
    })
}
