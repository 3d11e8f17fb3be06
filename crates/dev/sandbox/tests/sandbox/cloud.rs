use std::time::Duration;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{Cloud, Fault, PowerAction, Sandbox, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::bare;

async fn call(cloud: &Cloud, token: &str, request: &str, body: Value) -> Result<(u16, Value)> {
    let (method, path) = request.split_once(' ').context("no path")?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    let request = client.request(
        method.parse::<Method>()?,
        format!("{}{path}", cloud.endpoint()),
    );
    let response = request.bearer_auth(token).json(&body).send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}

#[tokio::test]
async fn the_cloud_enforces_its_rules_and_suffers_injected_faults() -> Result<()> {
    bare()
        .workers(3)
        .run(async |sandbox| {
            let cloud = sandbox.cloud();
            let send = async |request: &str| call(cloud, cloud.token(), request, Value::Null).await;
            assert_eq!(
                call(cloud, "wrong", "GET /servers", Value::Null).await?.0,
                401
            );
            let (_, other) = call(
                cloud,
                cloud.other_project_token(),
                "GET /servers",
                Value::Null,
            )
            .await?;
            assert_eq!(other["servers"], json!([]));
            let (_, page) = send("GET /servers?per_page=2&page=2").await?;
            assert_eq!(page["servers"][0]["name"], "worker-3");
            assert_eq!(page["meta"]["pagination"]["next_page"], Value::Null);

            cloud.set_sold_out("hel1", true);
            for (field, value, code) in [
                ("name", "worker-1", "uniqueness_error"),
                ("image", "plan9", "invalid_input"),
                ("location", "hel1", "resource_unavailable"),
            ] {
                let mut request =
                    json!({"name": "new", "server_type": "cx33", "image": "debian-13"});
                request[field] = value.into();
                let (_, reply) = call(cloud, cloud.token(), "POST /servers", request).await?;
                assert_eq!(reply["error"]["code"], code);
            }

            let machine = sandbox.machine("worker-1")?;
            let server = format!("/servers/{}", machine.id());
            let power_off = format!("POST {server}/actions/poweroff");
            cloud.inject(Fault::RateLimited.on("WRITE").times(1));
            cloud.inject(
                Fault::LostReply
                    .on("POST /servers/*/actions/poweroff")
                    .times(1),
            );
            assert_eq!(send(&power_off).await?.0, 429);
            assert!(send(&power_off).await.is_err());
            eventually("the action succeeds", async || {
                let (_, list) = send(&format!("GET {server}/actions?sort=id:desc")).await?;
                ensure!(list["actions"][0]["command"] == "stop_server", "{list}");
                Ok(list["actions"][0]["status"] == "success")
            })
            .await?;
            assert_eq!(
                send(&format!("GET {server}")).await?.1["server"]["status"],
                "off"
            );

            cloud.set_action_delay(Duration::from_secs(600));
            let power_on = format!("POST {server}/actions/poweron");
            let held = cloud.inject(Fault::HangAfter.on("WRITE").times(1));
            let (first, second) = tokio::try_join!(send(&power_on), async {
                held.arrived().await?;
                let second = send(&power_on).await;
                held.clear();
                second
            })?;
            assert_eq!((first.0, second.0), (201, 423));
            assert_eq!(
                machine.power_log(),
                [PowerAction::PowerOff, PowerAction::PowerOn]
            );
            Ok(())
        })
        .await
}

/// The API server's endpoint and CA pin, worked out from cluster-info as a joining machine would.
async fn discovery(sandbox: &Sandbox) -> Result<(String, String)> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    let cluster_info = sandbox.get("configmap", "kube-public/cluster-info").await?;
    let kubeconfig: Value = serde_saphyr::from_str(
        cluster_info["data"]["kubeconfig"]
            .as_str()
            .context("no kubeconfig")?,
    )?;
    let field = |name| {
        kubeconfig["clusters"][0]["cluster"][name]
            .as_str()
            .context(name)
    };
    let authority = CertificateDer::from_pem_slice(
        &BASE64_STANDARD.decode(field("certificate-authority-data")?)?,
    )?;
    let key = rustls::server::ParsedCertificate::try_from(&authority)?.subject_public_key_info();
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, &key));
    Ok((
        field("server")?.replace("https://", ""),
        format!("sha256:{hash}"),
    ))
}

#[tokio::test]
async fn a_server_joins_only_with_a_real_token_and_the_right_ca_hash() -> Result<()> {
    bare().run(async |sandbox| {
        sandbox.apply(BOOTSTRAP_TOKEN).await?;
        let cloud = sandbox.cloud();
        let (endpoint, pin) = discovery(sandbox).await?;
        for (name, token, pin) in [
            ("good", "abcdef.0123456789abcdef", pin.as_str()),
            ("bad-token", "abcdef.0000000000000000", pin.as_str()),
            ("bad-pin", "abcdef.0123456789abcdef", "sha256:00"),
        ] {
            let join = json!({
                "kind": "JoinConfiguration",
                "discovery": {"bootstrapToken": {"apiServerEndpoint": endpoint, "token": token, "caCertHashes": [pin]}},
            });
            let files = json!({"write_files": [{"path": "/etc/join.yaml", "content": join.to_string()}]});
            let request = json!({
                "name": name,
                "server_type": "cx33",
                "image": "debian-13",
                "location": "nbg1",
                "user_data": format!("#cloud-config\n{files}"),
            });
            assert_eq!(call(cloud, cloud.token(), "POST /servers", request).await?.0, 201);
        }

        let provider_id = sandbox.machine("good")?.provider_id();
        let node = sandbox.wait_for("node", "good", "/spec/providerID", provider_id).await?;
        assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "nbg1");
        for (name, cause) in [("bad-token", "Unauthorized"), ("bad-pin", "caCertHashes")] {
            eventually("the join fails", async || {
                let error = sandbox.machine(name)?.join_error().unwrap_or_default();
                ensure!(error.contains(cause), "{name}: {error}");
                Ok(())
            })
            .await?;
        }
        assert_eq!(sandbox.list("nodes").await?.len(), 1);
        Ok(())
    })
    .await
}

const BOOTSTRAP_TOKEN: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-abcdef, namespace: kube-system}
type: bootstrap.kubernetes.io/token
stringData:
  token-id: abcdef
  token-secret: "0123456789abcdef"
  usage-bootstrap-authentication: "true"
  usage-bootstrap-signing: "true"
  auth-extra-groups: system:bootstrappers:kubeadm:default-node-token
"#;
