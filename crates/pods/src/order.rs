//! The order in which pods leave a node.

use std::fmt;

use noderepair_api::keys;

use crate::Pod;

/// A lower group is gone before a higher one is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Ordered {
        order: i64,
        is_critical: bool,
    },
    /// Longhorn lets it go only once no pod uses a volume, so it must not hold any pod back.
    InstanceManager,
}

impl Group {
    /// The error is a label's value that is no integer.
    pub fn of(pod: &Pod) -> Result<Self, &str> {
        let order = match pod.label(keys::DRAIN_ORDER) {
            None if pod.is_instance_manager() => return Ok(Self::InstanceManager),
            None => 0,
            Some(text) => text.parse().map_err(|_| text)?,
        };
        Ok(Self::Ordered {
            order,
            is_critical: pod.is_critical,
        })
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordered {
                order,
                is_critical: false,
            } => write!(f, "the pods of drain-order {order}"),
            Self::Ordered { order, .. } => {
                write!(f, "the system-critical pods of drain-order {order}")
            }
            Self::InstanceManager => f.write_str("Longhorn's instance managers"),
        }
    }
}
