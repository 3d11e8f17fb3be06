//! Many failures are not node failures: the breaker and the zone rule.

use noderepair_api::{Reason, Time, conditions::some_of};

use crate::zones::Zones;
use crate::{SetState, Wait};

impl SetState {
    /// Why the set's breaker is open, if it is.
    pub(crate) fn trip(&self, cluster: &Zones, now: Time) -> Option<Wait> {
        let (limit, total) = (self.object.spec.limits.max_unhealthy, self.size());
        let (unhealthy, allowed) = (self.unhealthy(now).count(), limit.of(total));
        let dark = self.zones.names().find_map(|zone| {
            let planned = self.planned_downtime.iter().filter(|it| it.zone == *zone);
            let own = (planned.clone()).filter(|it| self.node(&it.node_name).is_some());
            let size = cluster.dark(zone, planned.count());
            Some((zone, size.or(self.zones.dark(zone, own.count()))?))
        });
        let too_many = (unhealthy > allowed).then(|| {
            let message = format!(
                "{unhealthy} of {total} nodes are unhealthy ({}), and limits.maxUnhealthy of {limit} allows {allowed}. \
                 Repairs resume when enough recover; one created by hand runs regardless.",
                some_of(self.unhealthy(now)),
            );
            Wait::blocked(Reason::TooManyUnhealthy, format!("breaker: {unhealthy} of {total} unhealthy"), message)
        });
        let zone_down = dark.map(|(zone, size)| {
            let message = format!(
                "All {size} nodes in zone {zone} are unreachable, which looks like an outage of the zone. \
                 Repairs resume when one of them reports; one created by hand runs regardless."
            );
            Wait::blocked(Reason::ZoneUnreachable, format!("zone {zone}"), message)
        });
        match (too_many, zone_down) {
            (Some(count), Some(zone)) => Some(Wait {
                message: format!("{} {}", count.message, zone.message),
                ..count
            }),
            (count, zone) => count.or(zone),
        }
    }
}
