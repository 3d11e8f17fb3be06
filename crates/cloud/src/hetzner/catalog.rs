//! Whether the server type, the image and the locations of a spec exist.

use noderepair_api::{HetznerServer, NameOrId};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::client::NOT_FOUND;
use super::wire::Named;
use super::{Hetzner, PAGE_SIZE, error};
use crate::catalog::no_such;
use crate::http::found;
use crate::{ErrorKind, Result};

const MAX_PAGES: usize = 10;

impl Hetzner {
    pub(super) async fn mistakes(
        &self,
        server: &HetznerServer,
        locations: &[String],
    ) -> Result<Vec<String>> {
        let field = "spec.provider.hetzner.server";
        let wanted = [server.server_type.to_string()];
        let (what, type_field) = ("Hetzner has no server type", format!("{field}.type"));
        let mut mistakes = self
            .unlisted("server_types", &wanted, what, &type_field)
            .await?;
        if !self.has_image(&server.image).await? {
            let (image, field) = (server.image.to_string(), format!("{field}.image"));
            mistakes.push(no_such("Hetzner has no image", &image, &field, &[]));
        }
        if !locations.is_empty() {
            let (what, field) = ("Hetzner has no location", "spec.template.locations");
            mistakes.extend(self.unlisted("locations", locations, what, field).await?);
        }
        Ok(mistakes)
    }

    async fn unlisted(
        &self,
        collection: &str,
        wanted: &[String],
        what: &str,
        field: &str,
    ) -> Result<Vec<String>> {
        let entries = self.entries(collection, &[]).await?;
        let valid: Vec<_> = entries
            .iter()
            .map(|it| self.client.scrub(&it.name))
            .collect();
        let is_listed = |value: &str| {
            let is_it =
                |it: &Named| it.name.eq_ignore_ascii_case(value) || value.parse() == Ok(it.id);
            entries.iter().any(is_it)
        };
        let unlisted = wanted.iter().filter(|it| !is_listed(it));
        Ok(unlisted
            .map(|it| no_such(what, it, field, &valid))
            .collect())
    }

    async fn has_image(&self, image: &NameOrId) -> Result<bool> {
        if let Some(id) = image.id() {
            let (purpose, path) = (format!("read image {id}"), format!("images/{id}"));
            let answer = self.client.get::<IgnoredAny>(&purpose, &path, &[]).await;
            return Ok(found(answer, NOT_FOUND)?.is_some());
        }
        let name = image.to_string();
        // A deprecated image can still be launched.
        let filter = [("name", name.as_str()), ("include_deprecated", "true")];
        Ok(!self.entries("images", &filter).await?.is_empty())
    }

    async fn entries(&self, collection: &str, filter: &[(&str, &str)]) -> Result<Vec<Named>> {
        let (purpose, per_page) = (format!("list {collection}"), PAGE_SIZE.to_string());
        let unusable = |cause| error(ErrorKind::Unknown, &purpose, cause);
        let mut entries = Vec::new();
        for page in (1..=MAX_PAGES).map(|it| it.to_string()) {
            let query = [filter, &[("page", &page), ("per_page", &per_page)]].concat();
            let reply: Value = self.client.get(&purpose, collection, &query).await?;
            let listed = serde_json::from_value::<Vec<Named>>(reply[collection].clone());
            entries.extend(listed.map_err(|_| unusable("the reply holds no such list"))?);
            if reply["meta"]["pagination"]["next_page"].is_null() {
                return Ok(entries);
            }
        }
        Err(unusable("the list does not end"))
    }
}
