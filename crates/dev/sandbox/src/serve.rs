//! The HTTP server behind the cloud, the proxy and the webhook.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// Runs `handle` in a task of its own for each connection.
pub async fn accept<F>(
    listener: std::net::TcpListener,
    handle: impl Fn(TcpStream) -> F,
) -> io::Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                tokio::spawn(handle(stream));
            }
            // Out of file descriptors, most likely, which passes.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

/// Serves `router` over TLS.
pub async fn https(
    listener: std::net::TcpListener,
    tls: rustls::ServerConfig,
    router: Router,
) -> io::Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let handle = move |stream| {
        let (handshake, router) = (acceptor.accept(stream), router.clone());
        async move {
            if let Ok(stream) = handshake.await {
                connection(stream, router).await;
            }
        }
    };
    accept(listener, handle).await
}

/// Answers the requests of one connection, until either side ends it.
pub async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) {
    let service = TowerToHyperService::new(router);
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}

/// Closes the connection in place of a reply: the body fails before the head is flushed.
pub fn hang_up() -> Response {
    let failure = async { Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionAborted)) };
    let mut response = Response::new(Body::from_stream(futures::stream::once(failure)));
    response.extensions_mut().insert(HangUp);
    response
}

pub fn is_hang_up(response: &Response) -> bool {
    response.extensions().get::<HangUp>().is_some()
}

#[derive(Clone)]
struct HangUp;
