//! Answers gRPC at the address that a member advertises, so that its clients' writes can be held.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::response::Response;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Etcd, Site};
use crate::control_plane::crypto_provider;
use crate::control_plane::pki::Identity;
use crate::gate::{Destination, Passage, Refused};
use crate::serve;

/// Any other method counts as a write. Alarm could be one, but the operator only lists by it.
const READS: [&str; 3] = [
    "/etcdserverpb.Cluster/MemberList",
    "/etcdserverpb.Maintenance/Alarm",
    "/etcdserverpb.Maintenance/Status",
];

#[derive(Clone)]
struct Proxy {
    member: SocketAddr,
    connection: Arc<Mutex<Option<SendRequest<Incoming>>>>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    passage: Passage,
}

/// `identity` is the member's own, which the proxy shows to both sides.
pub fn start(etcd: &Etcd, site: &Site, identity: &Identity) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(etcd.authority.der().into())?;
    let (roots, provider) = (Arc::new(roots), Arc::new(crypto_provider()));
    let chain = || vec![identity.certificate.der().clone()];
    let key = || PrivatePkcs8KeyDer::from(identity.key.serialize_der()).into();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(chain(), key())?;
    let mut client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain(), key())?;
    server.alpn_protocols = vec![b"h2".into()];
    client.alpn_protocols = vec![b"h2".into()];
    let proxy = Proxy {
        member: site.listen,
        connection: Arc::default(),
        acceptor: Arc::new(server).into(),
        connector: Arc::new(client).into(),
        passage: etcd.passage.clone(),
    };
    let listener =
        TcpListener::bind(site.client).with_context(|| format!("listening on {}", site.client))?;
    listener.set_nonblocking(true)?;
    let relay = move |stream| proxy.clone().relay(stream);
    etcd.runtime.spawn(serve::accept(listener, relay));
    Ok(())
}

impl Proxy {
    /// Clients share a connection to the member, which halves the handshakes.
    async fn dial(&self) -> Result<SendRequest<Incoming>> {
        let mut shared = self.connection.lock().await;
        if let Some(open) = shared.as_ref().filter(|it| !it.is_closed()) {
            return Ok(open.clone());
        }
        let stream = TcpStream::connect(self.member).await?;
        stream.set_nodelay(true)?;
        let stream = self
            .connector
            .connect(self.member.ip().into(), stream)
            .await?;
        let (member, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(shared.insert(member).clone())
    }

    /// The member is dialled first, so that a client gets no handshake from one that is down.
    async fn relay(self, client: TcpStream) -> Result<()> {
        let member = self.dial().await?;
        let client = self.acceptor.accept(client).await?;
        let service = service_fn(|request| answer(self.passage.clone(), member.clone(), request));
        let server = http2::Builder::new(TokioExecutor::new());
        Ok(server
            .serve_connection(TokioIo::new(client), service)
            .await?)
    }
}

async fn answer(
    passage: Passage,
    member: SendRequest<Incoming>,
    request: Request<Incoming>,
) -> Result<Response> {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    if READS.contains(&path.as_str()) {
        return forward(member, request).await;
    }
    let effect = async {
        let response = forward(member, request).await;
        response.unwrap_or_else(|_| serve::hang_up())
    };
    Ok(passage
        .pass(Destination::Etcd, &method, &path, effect)
        .await)
}

/// Waits for the whole reply, since gRPC gives the outcome last. So no call can stream.
async fn forward(
    mut member: SendRequest<Incoming>,
    request: Request<Incoming>,
) -> Result<Response> {
    let (mut head, body) = member.send_request(request).await?.into_parts();
    let body = body.collect().await?;
    let outcome = body.trailers().unwrap_or(&head.headers).get("grpc-status");
    if outcome.is_none_or(|code| code != "0") {
        head.extensions.insert(Refused);
    }
    Ok(Response::from_parts(head, Body::new(body)))
}
