//! Certificates, minted afresh for each sandbox.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use ring::digest::{SHA256, digest};
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::host::process::Supervisor;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is what kube uses"
)]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The API server opens dozens of connections to etcd, whose Go is quick on this curve alone.
fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity {
    pub certificate: Certificate,
    pub key: KeyPair,
}

/// The paths of a certificate and its key.
pub struct IdentityFiles {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![
            KeyUsagePurpose::KeyCertSign,
            KeyUsagePurpose::DigitalSignature,
        ];
        Ok(Self(CertifiedIssuer::self_signed(params, generate_key()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    pub fn der(&self) -> Vec<u8> {
        self.0.der().to_vec()
    }

    /// The pin that kubeadm's discovery checks.
    pub fn public_key_hash(&self) -> String {
        format!(
            "sha256:{}",
            hex::encode(digest(&SHA256, &self.0.key().subject_public_key_info()))
        )
    }

    /// An identity good for serving on `address`, and as a client.
    pub fn issue(&self, name: &str, address: Ipv4Addr) -> Result<Identity> {
        self.issue_for(name, &[address])
    }

    pub fn issue_for(&self, name: &str, addresses: &[Ipv4Addr]) -> Result<Identity> {
        // etcd checks a peer's source address, which on loopback is 127.0.0.1 or ::1.
        let sources = [
            Ipv4Addr::LOCALHOST.to_string(),
            Ipv6Addr::LOCALHOST.to_string(),
        ];
        let names = addresses.iter().map(ToString::to_string).chain(sources);
        let mut params = CertificateParams::new(Vec::from_iter(names))?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let key = generate_key()?;
        Ok(Identity {
            certificate: params.signed_by(&key, &self.0)?,
            key,
        })
    }
}

impl Identity {
    /// For a server that asks its clients for no certificate.
    pub fn server_config(&self) -> Result<rustls::ServerConfig> {
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der());
        Ok(
            rustls::ServerConfig::builder_with_provider(crypto_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![self.certificate.der().clone()], key.into())?,
        )
    }

    pub fn write(&self, supervisor: &Supervisor, stem: &str) -> Result<IdentityFiles> {
        Ok(IdentityFiles {
            certificate: supervisor.write(&format!("{stem}.crt"), &self.certificate.pem())?,
            key: supervisor.write(&format!("{stem}.key"), &self.key.serialize_pem())?,
        })
    }
}
