//! A VM goes by its UUID, since its ID is used again and its name may repeat.

use noderepair_api::{BY_UUID, Target, system_uuid, uuid_in};

use crate::{Error, Result};

/// `proxmox://<UUID>`, with `/<VM ID>` after it where the Node's provider ID names one.
#[derive(Debug, PartialEq)]
pub struct Id {
    pub uuid: String,
    pub vmid: Option<u32>,
}

impl Id {
    pub fn parse(provider_id: &str) -> Result<Self> {
        let id = uuid_in(provider_id).map(|uuid| Self {
            uuid,
            vmid: vmid_in(provider_id),
        });
        let id = id.filter(|it| it.to_string().eq_ignore_ascii_case(provider_id));
        id.ok_or_else(|| {
            Error::foreign_id(
                provider_id,
                "cannot be verified: the Node must report the UUID of its VM as its system UUID",
            )
        })
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{BY_UUID}{}", self.uuid)?;
        self.vmid.map_or(Ok(()), |vmid| write!(f, "/{vmid}"))
    }
}

/// As in the cloud controller's `proxmox://<region>/<VM ID>`.
fn vmid_in(provider_id: &str) -> Option<u32> {
    provider_id
        .strip_prefix(BY_UUID)?
        .split_once('/')?
        .1
        .parse()
        .ok()
}

/// What [`Id::parse`] refuses, if the Node reports no UUID, or another than its provider ID has.
pub fn of_node(node: &Target) -> String {
    let own = &node.provider_id;
    let Some(uuid) = system_uuid(&node.system_uuid) else {
        return own.clone();
    };
    let contradiction = format!(" on a Node with the system UUID {uuid}");
    match uuid_in(own) {
        _ if own.ends_with(&contradiction) => own.clone(),
        Some(named) if named != uuid => format!("{own}{contradiction}"),
        _ => Id {
            uuid,
            vmid: vmid_in(own),
        }
        .to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "0a1b2c3d-0000-4000-8000-00000000000a";
    const OTHER: &str = "0a1b2c3d-0000-4000-8000-00000000000b";

    #[test]
    fn every_form_leads_to_the_nodes_own_uuid_or_nowhere() {
        for (provider_id, system_uuid, expected) in [
            ("", UUID, Some(None)),
            ("k3s://web-1", UUID, Some(None)),
            ("proxmox://lab/100", UUID, Some(Some(100))),
            (
                &format!("proxmox://{}", UUID.to_uppercase()),
                UUID,
                Some(None),
            ),
            (&format!("proxmox://{UUID}"), "", Some(None)),
            (&format!("proxmox://{OTHER}"), UUID, None),
            ("proxmox://lab/100", "", None),
            ("", "00000000-0000-0000-0000-000000000000", None),
        ] {
            let mut node = Target {
                provider_id: provider_id.into(),
                system_uuid: system_uuid.into(),
                ..Target::default()
            };
            node.provider_id = of_node(&node);
            assert_eq!(of_node(&node), node.provider_id);
            let expected = expected.map(|vmid| Id {
                uuid: UUID.into(),
                vmid,
            });
            assert_eq!(Id::parse(&node.provider_id).ok(), expected, "{provider_id}");
        }
    }
}
