//! Redfish: the suite, and the guards against reaching the wrong system.

use std::sync::Arc;

use anyhow::Result;
use noderepair_cloud::{ErrorKind, PowerAction, Provider};
use noderepair_sandbox::{
    Bmc, Call, Fault, Injected, Machine, PowerAction as Done, Rule, eventually,
};
use serde_json::{Value, json};

use crate::fixture::Fixture;

conformance!(Chassis);

const WORKER: &str = "redfish://worker-1";

/// Three systems behind one BMC, told apart by their UUIDs, so that finding one takes two pages.
pub struct Chassis(Bmc);

impl Fixture for Chassis {
    const MACHINES_VANISH: bool = false;

    fn start() -> Result<Self> {
        let bmc = Bmc::alone(3)?;
        bmc.use_action_info();
        Ok(Self(bmc))
    }

    fn spec(&self) -> Value {
        spec()
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        let mut nodes = json!({"worker-9": {"uuid": "0".repeat(32)}});
        for (uuid, machine) in self.0.systems() {
            nodes[machine.name()] = json!({"uuid": uuid});
        }
        let file = json!({"defaults": self.0.entry(), "nodes": nodes});
        vec![("bmcs.yaml", file.to_string())]
    }

    fn credentials(&self) -> Vec<String> {
        vec![self.0.password().into()]
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        let systems = self.0.systems().into_iter();
        systems
            .map(|(_, it)| (format!("redfish://{}", it.name()), it))
            .collect()
    }

    fn missing_id(&self) -> String {
        "redfish://worker-9".into()
    }

    fn changes(&self) -> usize {
        self.machines()
            .iter()
            .map(|(_, it)| it.power_log().len())
            .sum()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.0.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.0.calls("*")
    }

    fn revoke(&self) {
        self.0.revoke();
    }
}

fn spec() -> Value {
    json!({"redfish": {"secretRef": {"name": "bmcs"}}})
}

/// A provider whose one node has these fields.
fn connect(defaults: Value, fields: Value) -> Result<Arc<dyn Provider>> {
    let file = json!({"defaults": defaults, "nodes": {"worker-1": fields}});
    let secret = [("bmcs.yaml".into(), file.to_string().into_bytes())].into();
    Ok(noderepair_cloud::connect(
        &serde_json::from_value(spec())?,
        &secret,
    )?)
}

#[tokio::test]
async fn a_system_in_doubt_is_neither_gone_nor_touched() -> Result<()> {
    let bmc = Bmc::alone(2)?;
    let second = &bmc.systems()[1].0;
    for (fields, expected) in [
        (json!({}), "it has 2 systems"),
        (json!({"system": "3"}), "HTTP 404"),
        (json!({"system": "01"}), "calls itself 1"),
        (
            json!({"system": "1", "uuid": second}),
            "uuid does not match",
        ),
    ] {
        let provider = connect(bmc.entry(), fields)?;
        let described = provider.describe(WORKER).await.unwrap_err();
        let powered = provider.power(WORKER, PowerAction::Off).await.unwrap_err();
        assert!(described.message.contains(expected), "{described}");
        assert_eq!((powered.kind, powered), (ErrorKind::Rejected, described));
    }
    let unlisted = connect(bmc.entry(), json!({}))?
        .describe("redfish://other")
        .await;
    assert!(
        unlisted
            .unwrap_err()
            .message
            .contains("lists no node other")
    );
    assert!(bmc.calls("WRITE").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_certificate_is_verified_unless_the_secret_opts_out() -> Result<()> {
    let (bmc, stranger) = (Bmc::alone(1)?, Bmc::alone(1)?);
    let mut login = bmc.entry();
    login.as_object_mut().unwrap().remove("ca");
    for fields in [json!({}), json!({"ca": stranger.entry()["ca"]})] {
        let error = connect(login.clone(), fields)?.check().await.unwrap_err();
        assert!(error.message.contains("certificate"), "{error}");
    }
    assert!(bmc.calls("*").is_empty());
    connect(login, json!({"insecureSkipVerify": true}))?
        .check()
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_link_is_followed_only_within_the_bmc() -> Result<()> {
    let (bmc, other) = (Bmc::alone(1)?, Bmc::alone(1)?);
    bmc.set_link_prefix(&other.address());
    // The first meets the link in the list of systems, and the second in the reset action.
    for mut fields in [json!({}), json!({"system": "1"})] {
        fields["insecureSkipVerify"] = json!(true);
        let provider = connect(bmc.entry(), fields)?;
        let error = provider.power(WORKER, PowerAction::Off).await.unwrap_err();
        assert!(error.message.contains("is not followed"), "{error}");
    }
    assert!(other.calls("*").is_empty() && bmc.calls("WRITE").is_empty());

    bmc.set_link_prefix(&bmc.address());
    connect(bmc.entry(), json!({}))?
        .power(WORKER, PowerAction::Off)
        .await?;
    assert_eq!(bmc.systems()[0].1.power_log(), [Done::PowerOff]);
    Ok(())
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_bmc_and_repeats_no_action() -> Result<()> {
    let other = Bmc::alone(1)?;
    for (status, prefix, expected) in [
        (308, String::new(), Ok(())),
        (301, String::new(), Ok(())),
        (303, String::new(), Err(ErrorKind::Unknown)),
        (308, other.address(), Err(ErrorKind::Rejected)),
    ] {
        let bmc = Bmc::alone(1)?;
        bmc.redirect_to_trailing_slash(status, &prefix)?;
        let provider = connect(bmc.entry(), json!({"insecureSkipVerify": true}))?;
        let outcome = provider.power(WORKER, PowerAction::Off).await;
        assert_eq!(outcome.map_err(|it| it.kind), expected, "{status} {prefix}");
        let actions = bmc.systems()[0].1.power_log();
        assert_eq!(actions.len(), usize::from(expected.is_ok()));
    }
    assert!(other.calls("*").is_empty());
    Ok(())
}

#[tokio::test]
async fn only_a_reset_type_that_the_system_allows_is_sent() -> Result<()> {
    for uses_action_info in [false, true] {
        let bmc = Bmc::alone(1)?;
        bmc.set_reset_types(&["ForceOn", "PowerCycle", "PushPowerButton"]);
        if uses_action_info {
            bmc.use_action_info();
        }
        let (provider, machine) = (connect(bmc.entry(), json!({}))?, &bmc.systems()[0].1);
        for action in [PowerAction::Reboot, PowerAction::Off] {
            let error = provider.power(WORKER, action).await.unwrap_err();
            assert!(
                error.message.contains("only ForceOn, PowerCycle"),
                "{error}"
            );
        }
        assert!(bmc.calls("WRITE").is_empty());

        provider.power(WORKER, PowerAction::Reset).await?;
        eventually("it restarts", async || Ok(machine.boots() == 2)).await?;
        machine.power(Done::PowerOff);
        provider.power(WORKER, PowerAction::On).await?;
        assert_eq!(machine.power_log(), [Done::Reset, Done::PowerOn]);
    }
    Ok(())
}

#[tokio::test]
async fn a_bmc_that_cannot_reset_shows_beforehand_and_its_refusals_are_told_apart() -> Result<()> {
    let bmc = Bmc::alone(1)?;
    let provider = connect(bmc.entry(), json!({}))?;
    let reset = async || {
        provider
            .power(WORKER, PowerAction::Reset)
            .await
            .map_err(|it| it.kind)
    };
    assert!(provider.limitations(WORKER).await?.is_empty());
    for (status, pattern, kind) in [
        (409, "POST", ErrorKind::Conflict),
        (409, "GET", ErrorKind::Unavailable),
        (423, "POST", ErrorKind::Locked),
        (403, "POST", ErrorKind::Credentials),
    ] {
        bmc.inject(Fault::Error(status, "no").on(pattern).times(1));
        assert_eq!(reset().await, Err(kind), "{status} {pattern}");
    }
    bmc.set_reset_types(&["On", "ForceOff", "GracefulRestart"]);
    assert_eq!(reset().await, Err(ErrorKind::Rejected));
    assert_eq!(
        provider.limitations(WORKER).await?,
        ["its BMC cannot reset it"]
    );
    Ok(())
}
