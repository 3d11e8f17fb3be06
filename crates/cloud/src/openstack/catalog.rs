//! Finding the flavor, image, networks and zones that a spec names.

use std::collections::BTreeMap;

use noderepair_api::OpenStackServer;
use serde::Deserialize;
use serde_json::Value;

use super::keystone::Service;
use super::nova::Nova;
use super::{error, is_uuid};
use crate::catalog::no_such;
use crate::{ErrorKind, Result};

#[derive(Deserialize)]
struct Named {
    id: String,
    name: Option<String>,
}

impl Named {
    fn is(&self, reference: &str) -> bool {
        self.id == reference || self.name.as_deref() == Some(reference)
    }
}

fn purpose(collection: &str, reference: &str) -> String {
    format!("find {reference:?} in {collection}")
}

impl Nova {
    pub async fn resolve(
        &self,
        service: Service,
        collection: &str,
        reference: &str,
    ) -> Result<String> {
        if is_uuid(reference) {
            return Ok(reference.into());
        }
        let mut entries = self.candidates(service, collection, reference).await?;
        if entries.iter().any(|entry| entry.id == reference) {
            return Ok(reference.into());
        }
        entries.retain(|entry| entry.is(reference));
        let cause = match entries.as_slice() {
            [only] => return Ok(only.id.clone()),
            [] => "the project has none of that name; check spec.provider.openstack.server",
            _ => "several have that name; give an ID in spec.provider.openstack.server",
        };
        Err(error(
            ErrorKind::Rejected,
            &purpose(collection, reference),
            cause,
        ))
    }

    /// A flavor or image that is given by UUID may be one that no list shows, and is let pass.
    pub async fn mistakes(
        &self,
        spec: &OpenStackServer,
        locations: &[String],
    ) -> Result<Vec<String>> {
        let mut mistakes = Vec::new();
        for (service, kind, reference) in [
            (Service::Nova, "flavor", &spec.flavor),
            (Service::Glance, "image", &spec.image),
        ] {
            if is_uuid(reference) {
                continue;
            }
            let entries = self
                .candidates(service, &format!("{kind}s"), reference)
                .await?;
            if !entries.iter().any(|entry| entry.is(reference)) {
                let names = entries.iter().flat_map(|entry| &entry.name);
                let valid: Vec<_> = names.map(|name| self.client.scrub(name)).collect();
                let what = format!("OpenStack has no {kind}");
                let field = format!("spec.provider.openstack.server.{kind}");
                mistakes.push(no_such(&what, reference, &field, &valid));
            }
        }
        if !locations.is_empty() {
            mistakes.extend(self.unknown_zones(locations).await?);
        }
        Ok(mistakes)
    }

    async fn unknown_zones(&self, locations: &[String]) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "availabilityZoneInfo")]
            zones: Vec<Zone>,
        }
        #[derive(Deserialize)]
        struct Zone {
            #[serde(rename = "zoneName")]
            name: String,
        }
        let (purpose, path) = ("list availability zones", ["os-availability-zone"]);
        let Reply { zones } = self
            .client
            .call(Service::Nova, purpose, &path)
            .read()
            .await?;
        let valid: Vec<_> = zones.iter().map(|it| self.client.scrub(&it.name)).collect();
        // An administrator may write `zone:host`, or leave the zone out.
        let is_known =
            |location: &str| location.contains(':') || zones.iter().any(|it| it.name == location);
        let unknown = locations.iter().filter(|it| !is_known(it));
        let (what, field) = (
            "OpenStack has no availability zone",
            "spec.template.locations",
        );
        Ok(unknown.map(|it| no_such(what, it, field, &valid)).collect())
    }

    async fn candidates(
        &self,
        service: Service,
        collection: &str,
        reference: &str,
    ) -> Result<Vec<Named>> {
        let purpose = purpose(collection, reference);
        let call = self.client.call(service, &purpose, &[collection]);
        let call = match service {
            // Flavors have no filter by name, and an ID may be any word. This lists private ones too.
            Service::Nova => call.query("is_public", "None"),
            _ => call.query("name", reference),
        };
        let mut reply: BTreeMap<String, Value> = call.read().await?;
        serde_json::from_value(reply.remove(collection).unwrap_or_default())
            .map_err(|_| error(ErrorKind::Unknown, &purpose, "the reply holds no such list"))
    }
}
