//! The certificates and keys that all control-plane nodes of a kubeadm cluster share.

use std::collections::BTreeMap;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::server::ParsedCertificate;
use secrecy::SecretString;
use serde_json::Value;

use super::cluster_info::pin;
use super::kubeadm_config::SOURCE;
use super::stored::Stored;
use super::{BootstrapError, Result};

const PAIRS: [(&str, &str); 3] = [
    ("ca.crt", "ca.key"),
    ("front-proxy-ca.crt", "front-proxy-ca.key"),
    ("sa.pub", "sa.key"),
];
/// Each key, and the field of `etcd.external` that calls for it.
const EXTERNAL_ETCD: [(&str, &str); 3] = [
    ("external-etcd-ca.crt", "caFile"),
    ("external-etcd.crt", "certFile"),
    ("external-etcd.key", "keyFile"),
];

/// By their keys in kubeadm-certs. Nothing else of the user's Secret is passed on.
pub(super) struct Certificates(pub BTreeMap<&'static str, SecretString>);

impl Certificates {
    pub fn verified(stored: &Stored, configuration: &Value, ca_hashes: &[String]) -> Result<Self> {
        if !is_set(&configuration["controlPlaneEndpoint"]) {
            return Err(BootstrapError::new(format!(
                "{SOURCE} has no controlPlaneEndpoint, without which kubeadm adds no \
                 control-plane node; give the cluster a stable address"
            )));
        }
        let mut files = BTreeMap::new();
        let mut pairs = PAIRS.to_vec();
        let external = &configuration["etcd"]["external"];
        if external.is_object() {
            for (key, field) in EXTERNAL_ETCD {
                // kubeadm wants every key, and an empty value for a file that is not in use.
                let used = is_set(&external[field]);
                files.insert(key, if used { stored.text(key)? } else { "" }.into());
            }
            if is_set(&external["keyFile"]) {
                pairs.push(("external-etcd.crt", "external-etcd.key"));
            }
        } else {
            pairs.push(("etcd-ca.crt", "etcd-ca.key"));
        }
        for (public, private) in pairs {
            if public_key(stored, public)? != public_half(stored, private)? {
                return Err(stored.flaw(private, &format!("is not the key of {public}")));
            }
            for key in [public, private] {
                files.insert(key, stored.text(key)?.into());
            }
        }
        if !ca_hashes.contains(&pin(&public_key(stored, "ca.crt")?)) {
            let problem = "is not the CA that kube-public/cluster-info names for this cluster";
            return Err(stored.flaw("ca.crt", problem));
        }
        Ok(Self(files))
    }
}

fn is_set(field: &Value) -> bool {
    field.as_str().is_some_and(|text| !text.is_empty())
}

/// The SubjectPublicKeyInfo of a bare public key, or of a bundle's first certificate, which is the
/// one that kubeadm signs with.
fn public_key(stored: &Stored, key: &str) -> Result<Vec<u8>> {
    let pem = stored.text(key)?.as_bytes();
    if key.ends_with(".pub") {
        let info = SubjectPublicKeyInfoDer::from_pem_slice(pem);
        let info = info.map_err(|_| stored.flaw(key, "is not a PEM public key"))?;
        return Ok(info.to_vec());
    }
    let flaw = || stored.flaw(key, "is not a PEM certificate");
    let der = CertificateDer::from_pem_slice(pem).map_err(|_| flaw())?;
    let certificate = ParsedCertificate::try_from(&der).map_err(|_| flaw())?;
    Ok(certificate.subject_public_key_info().to_vec())
}

fn public_half(stored: &Stored, key: &str) -> Result<Vec<u8>> {
    PrivateKeyDer::from_pem_slice(stored.text(key)?.as_bytes())
        .ok()
        .and_then(|der| any_supported_type(&der).ok())
        .and_then(|signer| Some(signer.public_key()?.to_vec()))
        .ok_or_else(|| stored.flaw(key, "is not an unencrypted PEM private key"))
}

#[cfg(test)]
mod tests {
    use rcgen::{PublicKeyData, generate_simple_self_signed};
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;

    /// Verifies a sound Secret, in which one key pair plays every part, after `changes`.
    fn verify(etcd: Value, changes: &[(&str, &str)]) -> Result<Certificates, String> {
        let own = generate_simple_self_signed([]).unwrap();
        let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let public = own.signing_key.public_key_pem();
        let mut entries = vec![("sa.pub", &*public), ("sa.key", &key), ("other", "x")];
        for (public, private) in [PAIRS[0], PAIRS[1], ("etcd-ca.crt", "etcd-ca.key")] {
            entries.extend([(public, &*certificate), (private, &key)]);
        }
        entries.extend(changes);
        let configuration = json!({"controlPlaneEndpoint": "api:6443", "etcd": etcd});
        let pins = [pin(&own.signing_key.subject_public_key_info())];
        Certificates::verified(&Stored::of(&entries), &configuration, &pins)
            .map_err(|it| it.message)
    }

    #[test]
    fn only_the_files_that_kubeadm_shares_are_passed_on() {
        let files = verify(json!({"local": {}}), &[]).unwrap().0;
        assert!(files.len() == 8 && !files.contains_key("other"));

        let external = json!({"external": {"caFile": "/ca.crt"}});
        let missing = verify(external.clone(), &[]).err().unwrap();
        assert!(missing.contains("\"external-etcd-ca.crt\" is missing"));
        let files = verify(external, &[("external-etcd-ca.crt", "pem")])
            .unwrap()
            .0;
        assert_eq!(files["external-etcd-ca.crt"].expose_secret(), "pem");
        assert_eq!(files["external-etcd.key"].expose_secret(), "");
        assert!(!files.contains_key("etcd-ca.key"));
    }

    #[test]
    fn a_missing_malformed_or_foreign_file_is_named() {
        let other = generate_simple_self_signed([]).unwrap();
        let (certificate, key) = (other.cert.pem(), other.signing_key.serialize_pem());
        for (changes, expected) in [
            (&[("etcd-ca.key", "")][..], "\"etcd-ca.key\" is missing"),
            (&[("ca.crt", "text")], "is not a PEM certificate"),
            (&[("ca.key", "text")], "is not an unencrypted PEM"),
            (&[("sa.key", &key)], "is not the key of sa.pub"),
            (&[("ca.key", &key)], "is not the key of ca.crt"),
            (
                &[("ca.crt", &certificate), ("ca.key", &key)],
                "is not the CA",
            ),
        ] {
            let problem = verify(Value::Null, changes).err().unwrap();
            assert!(problem.contains(expected), "{problem}");
        }
    }

    #[test]
    fn a_cluster_without_a_stable_address_is_refused() {
        let refusal = Certificates::verified(&Stored::of(&[]), &json!({}), &[]);
        assert!(
            refusal
                .err()
                .unwrap()
                .message
                .contains("controlPlaneEndpoint")
        );
    }
}
