//! Finding instances by the names that a Node takes from them.

use std::collections::BTreeMap;

use super::Aws;
use super::error::error;
use super::wire::Reservations;
use crate::http::Pages;
use crate::name::stem;
use crate::{ErrorKind, Machine, Result};

const MAX_PAGES: usize = 100;
const PAGE_SIZE: &str = "100";

impl Aws {
    pub(super) async fn instances_named(&self, node_name: &str) -> Result<Vec<Machine>> {
        let stem = stem(node_name);
        // Filters heed case, so whatever a tag could spell otherwise is left open.
        let loose = stem.replace(|c: char| !c.is_ascii_digit(), "?");
        let exact = stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "?");
        let mut filters = vec![("private-dns-name", &exact), ("tag:Name", &loose)];
        filters.extend(stem.starts_with("i-").then_some(("instance-id", &exact)));

        let mut found = BTreeMap::new();
        let mut pages = Pages::at_most(MAX_PAGES);
        let endless = |why| error(ErrorKind::Unknown, &format!("find {stem}: {why}"));
        for (filter, pattern) in filters.into_iter().filter(|_| !stem.is_empty()) {
            let (with_domain, mut token) = (format!("{pattern}.*"), String::new());
            loop {
                pages.advance(found.len()).map_err(endless)?;
                let mut params = vec![
                    ("Filter.1.Name", filter),
                    ("Filter.1.Value.1", pattern),
                    ("Filter.1.Value.2", &with_domain),
                    ("MaxResults", PAGE_SIZE),
                ];
                params.extend((!token.is_empty()).then_some(("NextToken", token.as_str())));
                let page: Reservations = self.ec2.call("DescribeInstances", &stem, &params).await?;
                token.clone_from(&page.next_token);
                let machines = (page.into_instances())
                    .filter(|it| it.could_be(node_name))
                    .filter_map(|it| it.into_machine(|text| self.ec2.scrub(text)));
                found.extend(machines.map(|it| (it.provider_id.clone(), it)));
                if token.is_empty() {
                    break;
                }
            }
        }
        Ok(found.into_values().collect())
    }
}
