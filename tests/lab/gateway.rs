//! Offers the cloud's API to pods. The operator speaks plain HTTP only to loopback, so this adds TLS.

use std::sync::Arc;

use anyhow::{Context, Result};
use noderepair_sandbox::Cloud;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const ADDRESS: &str = "10.200.0.1";
pub const ENDPOINT: &str = "https://10.200.0.1/v1";

/// Returns the certificate to trust.
pub async fn start(cloud: &Cloud) -> Result<String> {
    let identity = rcgen::generate_simple_self_signed([ADDRESS.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let provider = CryptoProvider::get_default().context("no cryptography is installed")?;
    let tls = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let emulator = reqwest::Url::parse(cloud.endpoint())?.socket_addrs(|| None)?;
    let emulator = *emulator.first().context("the cloud has no address")?;
    let listener = TcpListener::bind((ADDRESS, 443)).await?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let handshake = acceptor.accept(client);
            tokio::spawn(async move {
                let (mut client, mut server) =
                    (handshake.await?, TcpStream::connect(emulator).await?);
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    Ok(identity.cert.pem())
}
