//! EC2's scheduled events.

use noderepair_api::keys;
use serde::Deserialize;

use super::Aws;
use super::error::error;
use super::id::provider_id;
use super::wire::Items;
use crate::http::Pages;
use crate::{ErrorKind, Result, ScheduledEvent, time};

const MAX_PAGES: usize = 20;
/// A reboot clears only the first. The others take a move to another host.
const CONDITIONS: [(&str, &str); 5] = [
    ("instance-reboot", keys::SCHEDULED_REBOOT),
    ("system-reboot", keys::SCHEDULED_HOST_MAINTENANCE),
    ("system-maintenance", keys::SCHEDULED_HOST_MAINTENANCE),
    ("instance-stop", keys::SCHEDULED_RETIREMENT),
    ("instance-retirement", keys::SCHEDULED_RETIREMENT),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    instance_status_set: Items<Status>,
    #[serde(default)]
    next_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    instance_id: String,
    #[serde(default)]
    availability_zone: String,
    events_set: Option<Items<Event>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Event {
    code: String,
    description: String,
    not_before: String,
}

impl Aws {
    /// The filter keeps this to one call, however many instances the account has.
    pub(super) async fn instance_events(&self) -> Result<Vec<ScheduledEvent>> {
        let keys: Vec<_> = (1..=CONDITIONS.len())
            .map(|it| format!("Filter.1.Value.{it}"))
            .collect();
        let (mut events, mut pages, mut token) =
            (Vec::new(), Pages::at_most(MAX_PAGES), String::new());
        loop {
            pages.advance(events.len()).map_err(|why| {
                error(ErrorKind::Unknown, &format!("list scheduled events: {why}"))
            })?;
            let mut params = vec![
                ("IncludeAllInstances", "true"),
                ("MaxResults", "1000"),
                ("Filter.1.Name", "event.code"),
            ];
            params.extend(
                keys.iter()
                    .map(String::as_str)
                    .zip(CONDITIONS.map(|it| it.0)),
            );
            params.extend((!token.is_empty()).then_some(("NextToken", token.as_str())));
            let page: Page = self
                .ec2
                .call("DescribeInstanceStatus", &self.region, &params)
                .await?;
            events.extend(
                page.instance_status_set
                    .item
                    .iter()
                    .flat_map(Status::upcoming),
            );
            token = page.next_token;
            if token.is_empty() {
                return Ok(events);
            }
        }
    }
}

impl Status {
    /// An event that is over stays listed for a week, under `[Completed]` or `[Canceled]`.
    fn upcoming(&self) -> impl Iterator<Item = ScheduledEvent> {
        let events = self.events_set.iter().flat_map(|it| &it.item);
        let is_over = |it: &Event| {
            ["[Completed]", "[Cancel"]
                .iter()
                .any(|mark| it.description.starts_with(mark))
        };
        events.filter(move |it| !is_over(it)).filter_map(|event| {
            Some(ScheduledEvent {
                provider_id: provider_id(&self.availability_zone, &self.instance_id),
                condition: CONDITIONS.iter().find(|it| it.0 == event.code)?.1,
                not_before: time(&event.not_before)?,
            })
        })
    }
}
