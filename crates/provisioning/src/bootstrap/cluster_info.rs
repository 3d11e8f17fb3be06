//! Where a new machine finds the cluster, and how it recognizes it.
//!
//! Both come from the cluster and never from a NodeSet, which therefore cannot point a join
//! elsewhere.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::config::Kubeconfig;
use noderepair_runtime::bounded;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;

use super::{BootstrapError, Result};

const SOURCE: &str = "ConfigMap kube-public/cluster-info";
const FIX: &str = "run `kubeadm init phase bootstrap-token` on a control-plane node, \
                   or use template.bootstrap.custom";

#[derive(Debug)]
pub(super) struct ClusterInfo {
    /// The API server, as `host:port`.
    pub endpoint: String,
    /// One pin for each CA, since a bundle holds two while its CA is rotated.
    pub ca_hashes: Vec<String>,
}

impl ClusterInfo {
    pub async fn read(client: &kube::Client) -> Result<Self> {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), "kube-public");
        let map = bounded(maps.get("cluster-info")).await.map_err(|error| {
            BootstrapError::new(if error.is_not_found() {
                format!("{SOURCE} does not exist; {FIX}")
            } else {
                format!("cannot read {SOURCE}: {error}")
            })
            .caused_by(&error)
        })?;
        let kubeconfig = map.data.unwrap_or_default().remove("kubeconfig");
        Self::parse(&kubeconfig.unwrap_or_default())
            .map_err(|problem| BootstrapError::new(format!("{SOURCE} {problem}; {FIX}")))
    }

    fn parse(kubeconfig: &str) -> Result<Self, &'static str> {
        let clusters = Kubeconfig::from_yaml(kubeconfig)
            .map_err(|_| "has a malformed kubeconfig")?
            .clusters;
        let cluster = clusters.into_iter().find_map(|named| named.cluster);
        let cluster = cluster.ok_or("has no kubeconfig that names a cluster")?;
        let (server, ca) = (cluster.server, cluster.certificate_authority_data);
        Ok(Self {
            endpoint: server
                .and_then(|server| endpoint(&server))
                .ok_or("has no server of the form https://host:port")?,
            ca_hashes: ca
                .and_then(|bundle| ca_hashes(&bundle))
                .ok_or("has no readable certificate-authority-data")?,
        })
    }
}

pub(super) async fn server_version(client: &kube::Client) -> Result<String> {
    let version = bounded(client.apiserver_version()).await.map_err(|error| {
        BootstrapError::new(format!("cannot read the API server's version: {error}"))
    })?;
    Ok(version.git_version)
}

pub(super) fn endpoint(server: &str) -> Option<String> {
    let uri: http::Uri = server.parse().ok()?;
    let host = uri.host()?;
    // `Uri` takes a port that it cannot read for none at all.
    let port = match uri.port_u16() {
        None if uri.authority()?.as_str().ends_with(host) => 443,
        port => port?,
    };
    let usable = uri.scheme_str() == Some("https") && uri.path() == "/" && !host.is_empty();
    usable.then(|| format!("{host}:{port}"))
}

/// kubeadm pins the SHA-256 of a certificate's SubjectPublicKeyInfo.
pub(super) fn pin(public_key_info: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, public_key_info)))
}

fn ca_hashes(base64_pem: &str) -> Option<Vec<String>> {
    let base64_pem: String = base64_pem.split_whitespace().collect();
    let pem = BASE64_STANDARD.decode(base64_pem).ok()?;
    let mut hashes = Vec::new();
    for der in CertificateDer::pem_slice_iter(&pem) {
        let der = der.ok()?;
        let certificate = ParsedCertificate::try_from(&der).ok()?;
        hashes.push(pin(&certificate.subject_public_key_info()));
    }
    (!hashes.is_empty()).then_some(hashes)
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    /// An RSA and an ECDSA CA, whose keys were thrown away.
    const BUNDLE: &str = include_str!("testdata/ca-bundle.crt");

    fn parse(server: &str, bundle: &str) -> Result<ClusterInfo, &'static str> {
        let ca = BASE64_STANDARD.encode(bundle);
        let kubeconfig = format!(
            "apiVersion: v1\nkind: Config\ncontexts: null\nusers: null\nclusters:\n- name: ''\n  \
             cluster: {{server: '{server}', certificate-authority-data: '{ca}'}}\n"
        );
        ClusterInfo::parse(&kubeconfig)
    }

    #[test]
    fn every_ca_of_the_bundle_is_pinned_as_openssl_would() {
        // openssl x509 -pubkey -noout | openssl pkey -pubin -outform der | sha256sum
        let expected = [
            "sha256:94cc4e165ede085f8f4adaaec8dacdc8f7f8b8516c7538b68c2e9b9e2f3daec6",
            "sha256:0ea00bd02630f46d08a9a6918493f373ddbd46c3e0112eeba335658c77749912",
        ];
        assert_eq!(parse("https://a", BUNDLE).unwrap().ca_hashes, expected);
    }

    #[test]
    fn the_endpoint_always_has_a_port() {
        for (server, expected) in [
            ("https://api.example", "api.example:443"),
            ("https://192.0.2.1:6443/", "192.0.2.1:6443"),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443"),
        ] {
            assert_eq!(parse(server, BUNDLE).unwrap().endpoint, expected);
        }
    }

    #[test]
    fn a_cluster_that_cannot_be_pinned_or_found_is_refused() {
        for server in ["", "http://a", "https://a/proxy", "a:6443"] {
            assert!(parse(server, BUNDLE).unwrap_err().contains("server"));
        }
        for bundle in ["", "text", &BUNDLE[..BUNDLE.len() - 100]] {
            let problem = parse("https://a", bundle).unwrap_err();
            assert!(problem.contains("certificate-authority-data"));
        }
        for kubeconfig in ["", "{", "clusters: []"] {
            let problem = ClusterInfo::parse(kubeconfig).unwrap_err();
            assert!(problem.contains("kubeconfig"));
        }
    }

    #[test]
    fn an_endpoint_has_the_servers_own_host_and_port() {
        assert_eq!(endpoint("https://a:66443"), None);
        check(
            mutated(&["https://a.example:6443", "https://[::1]/"]),
            |server| {
                if let Some(found) = endpoint(&server) {
                    let written = found.strip_suffix(":443").unwrap_or(&found);
                    let (host, port) = written.rsplit_once(':').unwrap_or((written, ""));
                    assert!(server.contains(host) && server.contains(port), "{found}");
                    assert_eq!(endpoint(&format!("https://{found}")), Some(found));
                }
            },
        );
    }

    #[test]
    fn a_damaged_kubeconfig_is_pinned_or_refused() {
        let ca = BASE64_STANDARD.encode(BUNDLE);
        let valid = format!(
            "clusters:\n- name: ''\n  cluster:\n    server: https://a\n    certificate-authority-data: {ca}\n"
        );
        assert!(ClusterInfo::parse(&valid).is_ok());
        check(mutated(&[valid]), |kubeconfig| {
            if let Ok(cluster) = ClusterInfo::parse(&kubeconfig) {
                assert!(!cluster.ca_hashes.is_empty() && cluster.endpoint.contains(':'));
            }
        });
    }
}
