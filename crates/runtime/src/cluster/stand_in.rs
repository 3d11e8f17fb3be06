//! What takes the place of a NodeRepair that cannot be parsed. It may be halfway through its work,
//! so the others must go on making way for it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use noderepair_api::conditions::{shorten, some_of};
use noderepair_api::{Attempt, NodeRepair, NodeRepairStatus, Phase, Slot, Step};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::Named;

/// Holds the flaw. It is no valid key for an annotation, so no stored object has it.
const MARK: &str = "unreadable because";
/// Older than any object, so that a conditional write of a stand-in would be refused.
const NO_VERSION: &str = "1";

/// A NodeRepair, or its stand-in.
#[derive(Clone)]
pub struct Salvaged {
    pub repair: NodeRepair,
    pub version: String,
}

impl<'de> Deserialize<'de> for Salvaged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let repair = match NodeRepair::deserialize(&object) {
            Ok(repair) => repair,
            Err(error) => {
                let metadata = ObjectMeta::deserialize(&object["metadata"]);
                stand_in(metadata.map_err(D::Error::custom)?, &object, &error)
            }
        };
        let version = object["metadata"]["resourceVersion"].as_str();
        Ok(Self {
            repair,
            version: version.unwrap_or_default().into(),
        })
    }
}

impl Named for Salvaged {
    fn uid(&self) -> &str {
        self.repair.metadata.uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> &str {
        &self.version
    }
}

/// Why the repair cannot be read, if this is a stand-in.
pub(super) fn flaw(repair: &NodeRepair) -> Option<&str> {
    let annotations = repair.metadata.annotations.as_ref()?;
    annotations.get(MARK).map(String::as_str)
}

/// What a person should know and do, if this is a stand-in.
pub(super) fn advice(repair: &NodeRepair) -> Option<String> {
    let (flaw, name) = (flaw(repair)?, repair.name());
    let effect = if repair.phase().is_final() {
        "It is kept until it is mended."
    } else {
        "It does nothing until it is mended, and no other repair starts on its node."
    };
    Some(format!(
        "Cannot read {flaw}. {effect} Mend it with kubectl edit (and --subresource=status for its status). \
         To drop it, which undoes nothing that it did: kubectl delete noderepair {name} --wait=false; \
         kubectl patch noderepair {name} --type=merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'"
    ))
}

fn stand_in(metadata: ObjectMeta, object: &Value, error: &serde_json::Error) -> NodeRepair {
    let (stored, mut lost) = (&object["status"], Vec::new());
    let spec = readable_fields(&object["spec"], "spec", &mut lost);
    let mut status: NodeRepairStatus = readable_fields(stored, "status", &mut lost);
    let is_intact = lost.iter().all(|path| !path.starts_with("status"));
    let flaw = match lost.as_slice() {
        [] => shorten(&error.to_string(), 200),
        _ => shorten(&format!("{}: {error}", some_of(&lost)), 200),
    };

    let elements = |key: &str| stored[key].as_array().into_iter().flatten();
    status.target = readable_fields(&stored["target"], "", &mut lost);
    status.machine.launches = elements("launches")
        .map(|launch| readable_fields(launch, "", &mut lost))
        .collect();
    status.attempts = elements("attempts")
        .filter_map(|attempt| Attempt::deserialize(attempt).ok())
        .collect();
    // Only what has a time of its end is pruned.
    status.finished_at = None;
    status.queued_for = None;

    let mut repair = NodeRepair {
        metadata,
        spec,
        status: Some(status.clone()),
    };
    if !status.phase.is_final() {
        if !is_intact {
            status.slot = status.slot.or(Some(Slot::Live));
            let role = &stored["target"]["controlPlane"];
            let is_worker = stored["target"].is_object() && (role.is_null() || *role == false);
            status.target.control_plane = !is_worker;
        }
        hold_node(&repair, &mut status);
    }
    repair.status = Some(status);
    repair.metadata.resource_version = Some(NO_VERSION.into());
    let annotations = repair.metadata.annotations.get_or_insert_default();
    annotations.insert(MARK.into(), flaw);
    repair
}

/// Makes the status that of a repair which acts on its node, and gives way to no other.
fn hold_node(repair: &NodeRepair, status: &mut NodeRepairStatus) {
    status.target.node_name = repair.node_name().into();
    status.target.node_uid = repair.node_uid().into();
    if matches!(
        status.phase,
        Phase::Pending | Phase::Planned | Phase::Drained
    ) {
        status.phase = Phase::Draining;
    }
    if !status.started() {
        status.attempts.push(Attempt {
            started_at: Some(repair.seniority().0.unwrap_or_default()),
            ..Attempt::new(status.step.unwrap_or(Step::Drain))
        });
    }
}

/// Reads a type whose every field has a default, and adds those that do not parse to `lost`.
fn readable_fields<T>(object: &Value, path: &str, lost: &mut Vec<String>) -> T
where
    T: DeserializeOwned + Default,
{
    if !object.is_object() && !object.is_null() {
        lost.push(path.into());
    }
    let mut kept = Map::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if T::deserialize(json!({key: value})).is_ok() {
            kept.insert(key.clone(), value.clone());
        } else {
            lost.push(format!("{path}.{key}"));
        }
    }
    T::deserialize(Value::Object(kept)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, damaged};

    use super::*;

    const NOON: &str = "2026-01-01T12:00:00Z";

    fn replacing() -> Value {
        json!({
            "phase": "Replacing", "nodeSet": "servers", "slot": "Unreachable", "finishedAt": NOON,
            "target": {"nodeName": "a", "nodeUID": "u", "controlPlane": true, "providerID": "m://1"},
            "attempts": [{"step": "Replace", "startedAt": NOON}],
            "launches": [{"name": "b", "token": "t", "providerID": "m://2"}],
        })
    }

    fn read(steps: &str, status: Value) -> NodeRepair {
        let object = json!({
            "apiVersion": "noderepair.dev/v1alpha1", "kind": "NodeRepair",
            "metadata": {"name": "a-1", "resourceVersion": "70"},
            "spec": {"nodeName": "a", "steps": [steps]},
            "status": status,
        });
        let salvaged = Salvaged::deserialize(object).unwrap();
        assert_eq!(salvaged.version(), "70");
        salvaged.repair
    }

    #[test]
    fn a_stand_in_keeps_the_node_the_slot_and_the_launches_whichever_field_is_lost() {
        assert_eq!(flaw(&read("Replace", replacing())), None);
        for (pointer, slot) in [
            ("/phase", Slot::Unreachable),
            ("/slot", Slot::Live),
            ("/target", Slot::Unreachable),
            ("/target/controlPlane", Slot::Unreachable),
            ("/attempts/0/startedAt", Slot::Unreachable),
            ("/launches/0/name", Slot::Unreachable),
        ] {
            let mut status = replacing();
            *status.pointer_mut(pointer).unwrap() = json!(7);
            let repair = read("Replace", status);
            let (state, field) = (repair.state(), pointer.split('/').nth(1).unwrap());
            assert!(
                flaw(&repair)
                    .unwrap()
                    .starts_with(&format!("status.{field}"))
            );
            assert!(
                repair.is_acting() && state.target.control_plane,
                "{pointer}"
            );
            assert_eq!((&*state.target.node_name, state.slot), ("a", Some(slot)));
            assert!(
                state.machine.launches[0].in_flight() && state.machine.launches[0].token == "t"
            );
            assert_eq!(repair.set_name(), "servers");
        }
    }

    #[test]
    fn one_that_never_began_takes_no_slot_and_one_that_has_ended_holds_nothing() {
        let unbegun = read("Kick", Value::Null);
        assert!(unbegun.is_acting() && unbegun.state().slot.is_none());
        let ended = read("Kick", json!({"phase": "Succeeded", "finishedAt": NOON}));
        assert!(!ended.is_acting() && ended.state().finished_at.is_none());
    }

    #[test]
    fn no_damage_makes_a_stand_in_idle_or_fit_to_be_written_or_pruned() {
        check(damaged(replacing()), |status| {
            let repair = read("Kick", status);
            assert!(repair.is_acting() || repair.phase().is_final());
            assert_eq!(repair.state().finished_at, None);
            assert_eq!(repair.metadata.resource_version.unwrap(), NO_VERSION);
        });
    }
}
