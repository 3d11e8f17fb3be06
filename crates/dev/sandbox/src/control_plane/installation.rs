//! What an installer leaves in a cluster, and the Secrets that its administrator gives the operator.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::access::{Endpoint, random_token};
use super::etcd::{Etcd, url};
use super::pki::{Authority, Identity};
use super::topology::Topology;
use crate::manifests::{NAMESPACE, list};

pub struct Installation {
    pub topology: Topology,
    /// By their keys in kubeadm-certs.
    pub certificates: BTreeMap<String, String>,
    pub k3s_token: String,
}

impl Installation {
    pub fn new(
        topology: Topology,
        endpoint: &Endpoint,
        etcd: &Etcd,
        service_accounts: &Identity,
    ) -> Result<Self> {
        let front_proxy = Authority::new("front-proxy-ca")?;
        let mut files = vec![
            ("ca.crt", endpoint.authority.pem()),
            ("ca.key", endpoint.authority.key_pem()),
            ("front-proxy-ca.crt", front_proxy.pem()),
            ("front-proxy-ca.key", front_proxy.key_pem()),
            ("sa.pub", service_accounts.key.public_key_pem()),
            ("sa.key", service_accounts.key.serialize_pem()),
        ];
        if topology.external_etcd {
            files.extend([
                ("external-etcd-ca.crt", etcd.authority.pem()),
                ("external-etcd.crt", etcd.client_identity.certificate.pem()),
                (
                    "external-etcd.key",
                    etcd.client_identity.key.serialize_pem(),
                ),
            ]);
        } else {
            files.extend([
                ("etcd-ca.crt", etcd.authority.pem()),
                ("etcd-ca.key", etcd.authority.key_pem()),
            ]);
        }
        let ca_hash = hex::encode(digest(&SHA256, endpoint.authority.pem().as_bytes()));
        Ok(Self {
            topology,
            certificates: files
                .into_iter()
                .map(|(key, pem)| (key.into(), pem))
                .collect(),
            k3s_token: format!("K10{ca_hash}::server:{}", random_token()),
        })
    }

    pub fn objects(&self, endpoint: &Endpoint, etcd: &Etcd, host: Ipv4Addr) -> Result<Value> {
        if self.topology.founders == 0 {
            return Ok(list([]));
        }
        let mut access = json!({
            "ca.crt": etcd.authority.pem(),
            "tls.crt": etcd.client_identity.certificate.pem(),
            "tls.key": etcd.client_identity.key.serialize_pem(),
        });
        if self.topology.external_etcd {
            access["endpoints"] = url(etcd.front_door()).into();
        }
        let mut objects = vec![secret("etcd", access)];
        if self.topology.k3s {
            objects.push(secret(
                "k3s",
                json!({"url": url(endpoint.address), "token": self.k3s_token}),
            ));
        } else {
            objects.push(secret("certificates", json!(self.certificates)));
            objects.push(self.kubeadm_config(endpoint, etcd, host)?);
        }
        Ok(list(objects))
    }

    fn kubeadm_config(&self, endpoint: &Endpoint, etcd: &Etcd, host: Ipv4Addr) -> Result<Value> {
        let layout = if self.topology.external_etcd {
            json!({"external": {
                "endpoints": [url(etcd.front_door())],
                "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
                "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.crt",
                "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.key",
            }})
        } else {
            // Without the tag, kubeadm would give a new node a far newer etcd than the members run.
            json!({"local": {"dataDir": "/var/lib/etcd", "imageTag": "3.4.16-0"}})
        };
        let mut data = json!({"ClusterConfiguration": serde_saphyr::to_string(&json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "controlPlaneEndpoint": endpoint.address.to_string(),
            "etcd": layout,
        }))?});
        if self.topology.cluster_status {
            let entry =
                |(name, address)| (name, json!({"advertiseAddress": address, "bindPort": 6443}));
            let endpoints: BTreeMap<_, _> = self.topology.machines(host).map(entry).collect();
            data["ClusterStatus"] = serde_saphyr::to_string(&json!({
                "apiVersion": "kubeadm.k8s.io/v1beta2",
                "kind": "ClusterStatus",
                "apiEndpoints": endpoints,
            }))?
            .into();
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kubeadm-config", "namespace": "kube-system"},
            "data": data,
        }))
    }
}

fn secret(name: &str, data: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "stringData": data,
    })
}
