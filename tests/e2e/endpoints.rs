//! `health.endpoints`, against servers on the simulated nodes' own addresses.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use noderepair_sandbox::{NAMESPACE, Sandbox, consistently, eventually};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::support::{apply_ready, gives_reason, in_phase, merge, repairs_of, workers};

const PORT: u16 = 18443;
const NAME: &str = "api.test";
const OK: Option<&str> = Some("200 OK");

type Identity = CertifiedKey<KeyPair>;

#[derive(Clone)]
struct Server {
    /// The status line and any headers. With `None`, the server hangs.
    reply: watch::Sender<Option<&'static str>>,
    requests: watch::Sender<Vec<String>>,
}

impl Server {
    async fn start(sb: &Sandbox, node: &str, identity: Option<&Identity>) -> Result<Self> {
        let listener = TcpListener::bind((sb.machine(node)?.address(), PORT)).await?;
        let tls = identity.map(acceptor).transpose()?;
        let server = Self {
            reply: watch::Sender::new(OK),
            requests: watch::Sender::default(),
        };
        let handle = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, tls) = (server.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.answer(tls.accept(stream).await?).await,
                        None => server.answer(stream).await,
                    }
                });
            }
        });
        Ok(handle)
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        self.requests.send_modify(|requests| requests.push(head));
        let reply = *self.reply.borrow();
        if let Some(reply) = reply {
            // The body never comes, so a probe that waited for it would fail.
            stream
                .write_all(format!("HTTP/1.1 {reply}\r\ncontent-length: 9\r\n\r\n").as_bytes())
                .await?;
            stream.flush().await?;
        }
        stream.read_line(&mut String::new()).await?;
        Ok(())
    }

    fn count(&self, text: &str) -> usize {
        self.requests
            .borrow()
            .iter()
            .filter(|head| head.contains(text))
            .count()
    }

    async fn hears(&self, text: &str, times: usize) -> Result<()> {
        eventually(&format!("{times} requests with {text}"), async || {
            Ok(self.count(text) >= times)
        })
        .await
    }
}

fn identity() -> Result<Identity> {
    Ok(rcgen::generate_simple_self_signed([NAME.to_owned()])?)
}

fn acceptor(identity: &Identity) -> Result<TlsAcceptor> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is what kube uses"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    Ok(Arc::new(config).into())
}

fn endpoint(changes: Value) -> Value {
    let mut endpoint = json!({"name": "api", "port": PORT, "interval": "1s", "timeout": "3s", "for": "1s", "steps": ["Reboot"]});
    merge(&mut endpoint, changes);
    endpoint
}

fn probing(changes: Value) -> Value {
    workers(json!({"health": {"endpoints": [endpoint(changes)]}}))
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE}, "stringData": data})
}

async fn repairs_nothing(sb: &Sandbox) -> Result<()> {
    consistently(Duration::from_secs(4), "no repair opens", async || {
        Ok(sb.list("noderepairs").await?.is_empty())
    })
    .await
}

#[tokio::test]
async fn a_hang_on_a_ready_node_is_rebooted_and_the_repair_ends_once_it_answers() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .run(async |sb| {
            let identity = identity()?;
            // The sandbox does not run the controller that publishes the cluster's CA.
            sb.apply(json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": "kube-root-ca.crt", "namespace": NAMESPACE},
                "data": {"ca.crt": identity.cert.pem()},
            }))
            .await?;
            let hung = Server::start(sb, "worker-1", Some(&identity)).await?;
            Server::start(sb, "worker-2", Some(&identity)).await?;
            apply_ready(
                sb,
                probing(json!({"paths": ["/livez", "/readyz"], "tls": {"serverName": NAME}})),
            )
            .await?;
            hung.hears("GET /readyz", 1).await?;
            let machine = sb.machine("worker-1")?;
            let boots = machine.boots();
            hung.reply.send_replace(None);

            eventually("a reboot", async || Ok(machine.boots() > boots)).await?;
            gives_reason(sb, "worker-1", "AwaitingReboot").await?;
            sb.operator()?.restart().await?;
            consistently(Duration::from_secs(5), "the repair waits", async || {
                Ok(repairs_of(sb, "worker-1").await?[0]["status"]["phase"] == "Rebooting")
            })
            .await?;

            hung.reply.send_replace(OK);
            let repair = in_phase(sb, "worker-1", "Succeeded").await?;
            assert!(
                repair
                    .to_string()
                    .contains("GET /livez: no answer within 3s"),
                "{repair}"
            );
            assert_eq!(machine.boots(), boots + 1);
            assert_eq!(sb.list("noderepairs").await?.len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .run(async |sb| {
            let member = Server::start(sb, "worker-1", None).await?;
            let outsider = Server::start(sb, "worker-2", None).await?;
            member
                .reply
                .send_replace(Some("302 Found\r\nlocation: /elsewhere"));
            sb.patch(
                "node",
                "worker-2",
                json!({"metadata": {"labels": {"pool": "other"}}}),
            )
            .await?;
            let mut set = probing(json!({"scheme": "HTTP"}));
            set["spec"]["mode"] = json!("Observe");
            apply_ready(sb, set).await?;

            let repair = in_phase(sb, "worker-1", "Planned").await?;
            assert!(
                repair.to_string().contains("GET /healthz: HTTP 302"),
                "{repair}"
            );
            assert_eq!(member.count("/elsewhere"), 0);
            assert_eq!(outsider.count("GET"), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_token_reaches_only_a_server_that_its_own_secret_trusts() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let (trusted, other) = (identity()?, identity()?);
            let genuine = Server::start(sb, "worker-1", Some(&trusted)).await?;
            let unverified = Server::start(sb, "worker-2", Some(&other)).await?;
            let plain = Server::start(sb, "worker-3", None).await?;
            let with_token = |name| json!({"secretRef": {"name": name}, "sendToken": true});
            let endpoints = [
                json!({"name": "token", "paths": ["/token"], "tls": with_token("probe")}),
                json!({"name": "cloud", "paths": ["/cloud"], "tls": with_token("hcloud")}),
                json!({"name": "skip", "paths": ["/skip"], "tls": {"insecureSkipVerify": true}}),
                json!({"name": "plain", "paths": ["/plain"], "scheme": "HTTP"}),
            ];
            let data = json!({"probe-ca.crt": trusted.cert.pem(), "probe-token": "sesame\n", "probe-server-name": NAME});
            sb.apply(secret("probe", data)).await?;
            let spec = json!({"mode": "Observe", "health": {"endpoints": endpoints.map(endpoint)}});
            apply_ready(sb, workers(spec)).await?;

            genuine.hears("authorization: Bearer sesame\r\n", 3).await?;
            unverified.hears("GET /skip", 1).await?;
            plain.hears("GET /plain", 1).await?;
            assert_eq!(unverified.count("GET /token"), 0);
            assert_eq!(unverified.count("authorization") + plain.count("authorization"), 0);
            assert_eq!(genuine.count("GET /cloud"), 0);
            let log = sb.operator()?.log();
            assert!(log.contains("hcloud has no PEM certificate under probe-ca.crt"));
            assert!(!log.contains("sesame"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn neither_a_missing_secret_nor_every_endpoint_failing_repairs_anything() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let identity = identity()?;
            for node in ["worker-1", "worker-2", "worker-3"] {
                Server::start(sb, node, Some(&identity))
                    .await?
                    .reply
                    .send_replace(None);
            }
            let tls = json!({"secretRef": {"name": "probe"}, "serverName": NAME});
            apply_ready(sb, probing(json!({"for": "0s", "tls": tls}))).await?;
            let missing = format!("Secret {NAMESPACE}/probe does not exist");
            eventually("an Event on the set", async || {
                let events = sb
                    .kubectl(&[
                        "get",
                        "events",
                        "-A",
                        "--field-selector=reason=ProbeNotMade,involvedObject.name=workers",
                    ])
                    .await?;
                Ok(events.contains(&missing))
            })
            .await?;
            repairs_nothing(sb).await?;
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "False")
                .await?;
            assert_eq!(sb.operator()?.log().matches(&missing).count(), 1);

            sb.apply(secret(
                "probe",
                json!({"probe-ca.crt": identity.cert.pem()}),
            ))
            .await?;
            sb.wait_for_condition("nodeset", "workers", "BreakerOpen", "True")
                .await?;
            sb.wait_for("nodeset", "workers", "/status/unhealthyNodes", json!(3))
                .await?;
            repairs_nothing(sb).await?;
            repairs_nothing(sb).await
        })
        .await
}

#[tokio::test]
async fn unsafe_and_senseless_endpoints_are_refused_at_apply() -> Result<()> {
    Sandbox::builder()
        .without_operator()
        .run(async |sb| {
            let secret = json!({"name": "probe"});
            let token = json!({"secretRef": secret, "sendToken": true});
            sb.apply(probing(json!({"tls": token}))).await?;
            let twice = [endpoint(json!({})), endpoint(json!({"port": 1}))];
            let cases = [
                (json!({"scheme": "HTTP", "tls": token}), "tls needs scheme HTTPS"),
                (json!({"tls": {"secretRef": secret, "sendToken": true, "insecureSkipVerify": true}}), "only over verified TLS"),
                (json!({"tls": {"sendToken": true}}), "sendToken needs secretRef"),
                (json!({"tls": {"secretRef": secret, "sendToken": true, "serverName": NAME}}), "excludes serverName"),
                (json!({"tls": {"serverName": "127.0.0.2"}}), "serverName"),
                (json!({"paths": ["healthz"]}), "paths[0]"),
                (json!({"codes": [99]}), "codes[0]"),
                (json!({"port": 0}), "port"),
                (json!({"interval": "0s"}), "interval must be"),
                (json!({"timeout": "2m"}), "timeout must be"),
            ];
            let sets = cases.into_iter().map(|(changes, why)| (probing(changes), why));
            for (set, why) in sets.chain([(workers(json!({"health": {"endpoints": twice}})), "repeat a name")]) {
                let error = sb.apply(set).await.err().with_context(|| format!("accepted: {why}"))?;
                assert!(format!("{error:#}").contains(why), "{error:#}");
            }
            Ok(())
        })
        .await
}
