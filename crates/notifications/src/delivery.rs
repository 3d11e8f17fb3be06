//! Posting to one destination. Its URL is a secret, so no error or log line holds any of it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use noderepair_runtime::{ApiError, Cluster, Collection, Kube};
use parking_lot::Mutex;
use reqwest::{Client, StatusCode, Url};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::message::Message;
use crate::outbox::Outbox;

/// Lets the messages of one burst be folded.
const DEBOUNCE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Before each further try, while the service has provably not taken the message.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(2),
    Duration::from_secs(10),
    Duration::from_secs(30),
];

#[derive(Default)]
pub struct Queue {
    outbox: Mutex<Outbox>,
    has_news: Notify,
}

struct Undelivered {
    why: String,
    may_retry: bool,
}

impl Queue {
    pub fn start(cluster: Arc<Cluster>, kube: Kube, secret: String) -> Arc<Self> {
        let queue = Arc::<Self>::default();
        let own = queue.clone();
        tokio::spawn(async move {
            loop {
                own.has_news.notified().await;
                sleep(DEBOUNCE).await;
                let (batch, pause) = own.outbox.lock().take(cluster.now());
                for message in batch {
                    if let Err(why) = deliver(&kube, &secret, &message).await {
                        report(&cluster, &secret, &message, &why);
                    }
                }
                sleep(pause.to_std()).await;
            }
        });
        queue
    }

    pub fn push(&self, message: Message) {
        self.outbox.lock().push(message);
        self.has_news.notify_one();
    }
}

fn report(cluster: &Cluster, secret: &str, message: &Message, why: &str) {
    tracing::warn!(
        secret,
        repair = message.repair,
        "a notification was not delivered: {why}"
    );
    if let Some(set) = cluster.latest_sets.get(&message.set) {
        let note = format!("A message for the URL in Secret {secret} was not delivered: {why}.");
        cluster
            .events
            .warning(set.object_ref(&()), "NotificationFailed", &note);
    }
}

/// The URL in a Secret of the operator's, or what is wrong with it.
pub async fn address(kube: &Kube, name: &str) -> Result<Result<Url, String>, ApiError> {
    let secrets = Collection::<Secret>::within::<Secret>(&kube.client, &kube.namespace);
    let shown = format!("Secret {}/{name}", kube.namespace);
    let Some(secret) = secrets.get(name).await? else {
        return Ok(Err(format!(
            "{shown} does not exist; create it with the key url"
        )));
    };
    let Some(bytes) = secret.data.unwrap_or_default().remove("url") else {
        return Ok(Err(format!("{shown} has no key url")));
    };
    let url = noderepair_api::yaml::text(&bytes.0)
        .ok()
        .and_then(|it| Url::parse(it.trim()).ok());
    let url = url.filter(|it| ["http", "https"].contains(&it.scheme()));
    Ok(url.ok_or_else(|| {
        format!("the key url of {shown} is no URL that starts with https:// or http://")
    }))
}

async fn deliver(kube: &Kube, secret: &str, message: &Message) -> Result<(), String> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let Err(Undelivered { why, may_retry }) = post(kube, secret, message).await else {
            return Ok(());
        };
        sleep(pauses.next().filter(|_| may_retry).ok_or(why)?).await;
    }
}

async fn post(kube: &Kube, secret: &str, message: &Message) -> Result<(), Undelivered> {
    let undelivered = |why: String, may_retry| Undelivered { why, may_retry };
    let url = address(kube, secret)
        .await
        .map_err(|it| undelivered(it.to_string(), true))?;
    let url = url.map_err(|why| undelivered(why, false))?;
    let mut client = Client::builder()
        .user_agent(concat!("noderepair/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(TIMEOUT / 2)
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // A proxy could read the URL, and the host may have no CA certificates.
        client = client.no_proxy().tls_certs_only([]);
    }
    let sent = async { client.build()?.post(url).json(message).send().await };
    match sent.await.map(|it| it.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => {
            let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            Err(undelivered(
                format!("the service answered HTTP {status}"),
                is_busy,
            ))
        }
        Err(error) if error.is_connect() => Err(undelivered(
            "the service cannot be reached, or its certificate is not trusted".into(),
            true,
        )),
        Err(_) => Err(undelivered("the service gave no answer".into(), false)),
    }
}
