//! Kubernetes Events, which are a courtesy: nothing waits for one or fails for want of one.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::ObjectMeta;
use kube_runtime::events::{Event, EventType};
use noderepair_api::conditions::shorten;

use crate::caller::caller;
use crate::{ApiServer, Collection};

/// What an Event about a Node or a pod is attached to. A Node's namespace is empty.
pub fn core_object(kind: &str, namespace: &str, name: &str, uid: &str) -> ObjectReference {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    ObjectReference {
        api_version: Some("v1".into()),
        kind: given(kind),
        namespace: given(namespace),
        name: given(name),
        uid: given(uid),
        ..ObjectReference::default()
    }
}

pub struct Events(pub(crate) Arc<dyn ApiServer>);

impl Events {
    pub fn normal(&self, about: ObjectReference, reason: impl ToString, note: &str) {
        self.publish(about, EventType::Normal, reason.to_string(), note);
    }

    pub fn warning(&self, about: ObjectReference, reason: impl ToString, note: &str) {
        self.publish(about, EventType::Warning, reason.to_string(), note);
    }

    fn publish(&self, about: ObjectReference, type_: EventType, reason: String, note: &str) {
        let event = Event {
            type_,
            action: reason.clone(),
            reason,
            note: Some(shorten(note, 1000)),
            secondary: None,
        };
        self.0.publish(about, event);
    }
}

/// Events about pods come when the API server is busiest with those pods and their successors. So
/// they are held back this long, and then sent at this pace.
const POD_DELAY: Duration = Duration::from_secs(2);
const POD_PACE: Duration = Duration::from_millis(50);

/// Sends Events one at a time, with those about pods in a queue of their own. kube's own recorder
/// names an Event after its object, which fails for a long name.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Arc<[tokio::sync::Mutex<()>; 2]>);

impl Recorder {
    pub fn publish(&self, client: &Client, about: ObjectReference, event: Event) {
        let namespace = about.namespace.as_deref().unwrap_or("default");
        let collection =
            Collection::<serde::de::IgnoredAny>::within::<events::Event>(client, namespace);
        let stem = format!("{:.50}", about.name.as_deref().unwrap_or_default());
        let is_pod = about.kind.as_deref() == Some("Pod");
        let event = events::Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", stem.trim_end_matches(['.', '-']))),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(format!("{:?}", event.type_)),
            action: Some(event.action),
            reason: Some(event.reason),
            note: event.note,
            regarding: Some(about),
            reporting_controller: Some(caller(".dev/")),
            reporting_instance: Some(caller(".dev/")),
            ..events::Event::default()
        };
        let turn = self.0.clone();
        tokio::spawn(async move {
            if is_pod {
                tokio::time::sleep(POD_DELAY).await;
            }
            let _turn = turn[usize::from(is_pod)].lock().await;
            if is_pod {
                tokio::time::sleep(POD_PACE).await;
            }
            // Boxed, or every Event in the queue would hold room for a whole request.
            if let Err(error) = Box::pin(collection.create("", &event)).await {
                tracing::debug!(%error, reason = event.reason, "an Event was not recorded");
            }
        });
    }
}
