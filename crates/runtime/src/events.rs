//! Kubernetes Events, which are a courtesy: nothing waits for one or fails for want of one.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::events::{Event, EventType};
use noderepair_api::conditions::shorten;

use crate::ApiServer;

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
