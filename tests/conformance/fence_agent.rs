//! Fence agents, with a script in the agent's place.

use anyhow::Result;
use noderepair_cloud::{ErrorKind, MachineState, PowerAction};
use noderepair_sandbox::{Call, Fault, FenceDevice, Injected, Machine, Rule};
use serde_json::{Value, json};

use crate::fixture::Fixture;

// An agent has no way to say that it is throttled, or that its password is wrong.
conformance!(Agents:
    a_repeated_call_leaves_what_one_call_leaves,
    a_lost_reply_is_never_taken_for_a_refusal,
    a_garbled_reply_is_no_answer,
    an_oversized_reply_is_no_answer,
    an_error_that_echoes_credentials_does_not_show_them,
    a_damaged_reply_never_panics_and_its_words_stay_text,
    a_reply_that_echoes_secrets_does_not_show_them,
    a_malformed_id_or_label_reaches_no_machine,
    a_missing_machine_is_told_from_a_failure,
    a_name_finds_only_its_own_machine,
    a_failing_provider_is_left_alone
);

struct Agents(FenceDevice);

impl Fixture for Agents {
    const MACHINES_VANISH: bool = false;

    fn start() -> Result<Self> {
        FenceDevice::alone(3).map(Self)
    }

    fn spec(&self) -> Value {
        json!({"fenceAgent": {"secretRef": {"name": "agents"}}})
    }

    fn secret(&self) -> Vec<(&'static str, String)> {
        vec![("agents.yaml", self.0.agents())]
    }

    fn credentials(&self) -> Vec<String> {
        vec![self.0.password().into()]
    }

    fn machines(&self) -> Vec<(String, Machine)> {
        self.0
            .machines()
            .iter()
            .map(|it| (format!("fence://{}", it.name()), it.clone()))
            .collect()
    }

    fn missing_id(&self) -> String {
        "fence://worker-9".into()
    }

    fn changes(&self) -> usize {
        self.0
            .machines()
            .iter()
            .map(|it| it.power_log().len())
            .sum()
    }

    fn inject(&self, rule: Rule) -> Injected {
        self.0.inject(rule)
    }

    fn calls(&self) -> Vec<Call> {
        self.0.calls("*")
    }
}

#[tokio::test]
async fn neither_stuck_power_nor_a_bare_exit_code_is_off() -> Result<()> {
    let agents = Agents::start()?;
    let (provider, id) = (agents.connect()?, "fence://worker-1");
    agents.0.set_stuck(true);
    let error = provider.power(id, PowerAction::Off).await.unwrap_err();
    assert!(
        !error.had_no_effect() && error.message.contains("Timed out"),
        "{error}"
    );
    assert_eq!(
        provider.describe(id).await?.map(|it| it.state),
        Some(MachineState::Running)
    );

    agents.inject(Fault::Error(202, "can't open file").on("*"));
    let error = provider.describe(id).await.unwrap_err();
    assert!(
        error.kind == ErrorKind::Unavailable && error.message.contains("exit code 2"),
        "{error}"
    );
    Ok(())
}
