//! A server with etcd's certificates that answers as it is told to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use h2::server::SendResponse;
use http::{HeaderMap, Response};
use prost::bytes::Bytes;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::cluster::Site;

#[derive(Clone)]
pub enum Answer {
    /// One gRPC message with this content.
    Message(Vec<u8>),
    /// A body that is not gRPC.
    Page,
    /// An error with this message, percent-encoded.
    Refusal(String),
    Silence,
    /// The start of a message, and then a byte now and then.
    Trickle,
    /// One empty message after another.
    Endless,
}

/// Returns its URL. `script` is given that URL and the gRPC method.
pub async fn start(
    site: &Site,
    script: impl Fn(&str, &str) -> Answer + Send + Sync + 'static,
) -> Result<String> {
    let listener = TcpListener::bind((site.ip, 0)).await?;
    let url = format!("https://{}", listener.local_addr()?);
    let (acceptor, own) = (acceptor(site)?, url.clone());
    let script = Arc::new(move |method: &str| script(&own, method));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, script) = (acceptor.clone(), script.clone());
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(acceptor.accept(stream).await?).await?;
                while let Some((request, reply)) = connection.accept().await.transpose()? {
                    let answer = script(request.uri().path());
                    tokio::spawn(async move {
                        // Read to its end, or the stream would be reset.
                        let mut body = request.into_body();
                        while let Some(Ok(_)) = body.data().await {}
                        give(answer, reply).await
                    });
                }
                anyhow::Ok(())
            });
        }
    });
    Ok(url)
}

fn acceptor(site: &Site) -> Result<TlsAcceptor> {
    #[allow(deprecated, reason = "ring is what the operator uses")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(&site.tls.certificate)?],
            PrivateKeyDer::from_pem_slice(&site.tls.key)?,
        )?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

async fn give(answer: Answer, mut reply: SendResponse<Bytes>) -> Result<()> {
    let head = Response::builder().header("content-type", "application/grpc");
    let prefix = |length: usize| [&[0], &(length as u32).to_be_bytes()[..]].concat();
    let (first, repeated) = match answer {
        Answer::Silence => return std::future::pending().await,
        Answer::Refusal(message) => {
            let head = head
                .header("grpc-status", "2")
                .header("grpc-message", message);
            reply.send_response(head.body(())?, true)?;
            return Ok(());
        }
        Answer::Message(content) => ([prefix(content.len()), content].concat(), None),
        Answer::Page => (b"<html>".into(), None),
        Answer::Trickle => (prefix(100_000), Some(vec![0])),
        Answer::Endless => (prefix(0), Some(prefix(0).repeat(100))),
    };
    let mut body = reply.send_response(head.body(())?, false)?;
    body.send_data(first.into(), false)?;
    if let Some(bytes) = repeated {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            body.send_data(bytes.clone().into(), false)?;
        }
    }
    let trailers = HeaderMap::from_iter([("grpc-status".parse()?, "0".parse()?)]);
    Ok(body.send_trailers(trailers)?)
}
