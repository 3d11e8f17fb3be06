//! The cases. Each tries every call, and a fault strikes each of a call's requests in turn.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use noderepair_api::same_machine;
use noderepair_cloud::{Error, ErrorKind, Lifecycle, MachineState, PowerAction, capabilities};
use noderepair_fuzz::{assert_tame, damage, mutated, samples, text};
use noderepair_sandbox::{Fault, eventually};

use crate::fixture::Fixture;
use crate::forgery::Forgery;
use crate::trial::{FIRST_MACHINES, Operation, Trial, operations, request};

const DAMAGES_PER_REQUEST: usize = 2;
/// As a provider might quote it from the user data of an earlier launch.
const JOIN_TOKEN: &str = "abcdef.0123456789abcdef";

pub async fn a_repeated_call_leaves_what_one_call_leaves<F: Fixture>() -> Result<()> {
    for_each_call::<F>(async |trial| {
        let error = trial.call(&*trial.fixture.connect()?).await?;
        ensure!(error.is_none(), "{error:?}");
        trial.repeat_and_settle().await?;
        trial.repeat_and_settle().await
    })
    .await
}

pub async fn a_lost_reply_is_never_taken_for_a_refusal<F: Fixture>() -> Result<()> {
    strike_each_request::<F>(|_| Fault::LostReply, is_passing).await
}

pub async fn throttling_is_reported_as_such<F: Fixture>() -> Result<()> {
    strike_each_request::<F>(|_| Fault::RateLimited, |kind| kind == ErrorKind::Throttled).await
}

pub async fn a_garbled_reply_is_no_answer<F: Fixture>() -> Result<()> {
    strike_each_request::<F>(|_| Fault::Garbage, is_passing).await
}

pub async fn an_oversized_reply_is_no_answer<F: Fixture>() -> Result<()> {
    strike_each_request::<F>(|_| Fault::Oversized, is_passing).await
}

pub async fn an_error_that_echoes_credentials_does_not_show_them<F: Fixture>() -> Result<()> {
    let echo = |fixture: &F| Fault::Error(400, fixture.credentials().join(" ").leak());
    strike_each_request(echo, |_| true).await
}

pub async fn gives_up_on_a_slow_or_endless_reply<F: Fixture>() -> Result<()> {
    let operation = if F::start()?.settings()?.has_power() {
        Operation::Power(PowerAction::Off)
    } else {
        Operation::Describe
    };
    let requests = attempt(&Trial::<F>::prepare(operation).await?)
        .await?
        .requests;
    let strike = async |(fault, words): (Fault, &str), index| {
        eventually(&format!("{fault:?} at request {index} ends"), async || {
            let trial = Trial::<F>::prepare(operation).await?;
            trial.fixture.inject(fault.on("*").after(index));
            let error = attempt(&trial).await?.error.context("it went unnoticed")?;
            ensure!(
                is_passing(error.kind) && error.message.contains(words),
                "{error:?}"
            );
            Ok(())
        })
        .await
    };
    let faults = [
        (Fault::HangBefore, "within 15s"),
        (Fault::Trickle, "within 15s"),
        (Fault::Flood, "larger than 4 MiB"),
    ];
    let cases = (0..requests).flat_map(|index| faults.map(|fault| strike(fault, index)));
    try_join_all(cases).await.map(drop)
}

pub async fn a_damaged_reply_never_panics_and_its_words_stay_text<F: Fixture>() -> Result<()> {
    let mut damages = samples(damage(), 512).into_iter().cycle();
    let mut forge = |_: &F| Ok(Forgery::Damaged(damages.next().context("no damage")?));
    for _ in 0..DAMAGES_PER_REQUEST {
        forge_each_reply(&mut forge).await?;
    }
    Ok(())
}

pub async fn a_reply_that_echoes_secrets_does_not_show_them<F: Fixture>() -> Result<()> {
    for forgery in [Forgery::Saying, Forgery::Quoting] {
        forge_each_reply(|fixture: &F| {
            let credentials = fixture.credentials().join("\n");
            Ok(forgery(format!("{JOIN_TOKEN}\u{202e}{credentials}")))
        })
        .await?;
    }
    Ok(())
}

pub async fn a_malformed_id_or_label_reaches_no_machine<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let provider = fixture.connect()?;
    let known: Vec<_> = fixture.machines().into_iter().map(|(id, _)| id).collect();
    for (id, label) in samples((mutated(&known), text()), 64) {
        if known.iter().any(|it| same_machine(it, &id)) {
            continue;
        }
        let described = provider.describe(&id).await;
        ensure!(!matches!(described, Ok(Some(_))), "{id:?} is {described:?}");
        let mut errors = vec![
            described.err(),
            provider.power(&id, PowerAction::Off).await.err(),
        ];
        match provider.lifecycle() {
            Lifecycle::Direct(launcher) => {
                errors.push(launcher.delete(&id).await.err());
                let listed = launcher.list(&[(label.clone(), label)].into()).await;
                ensure!(listed.iter().all(Vec::is_empty), "{listed:?}");
                errors.push(listed.err());
            }
            Lifecycle::Group(grouper) => {
                errors.push(grouper.delete(&id).await.err());
                errors.push(grouper.group(&label).await.err());
            }
            Lifecycle::PowerOnly => {}
        }
        errors
            .iter()
            .flatten()
            .for_each(|it| assert_tame(&it.message));
        ensure!(fixture.changes() == 0, "{id:?} changed a machine");
    }
    Ok(())
}

pub async fn expired_tokens_are_renewed_and_revoked_credentials_are_reported<F: Fixture>()
-> Result<()> {
    for_each_call::<F>(async |trial| {
        let provider = trial.fixture.connect()?;
        provider.check().await?;
        trial.fixture.expire_tokens();
        let error = trial.call(&*provider).await?;
        ensure!(error.is_none(), "after its token expired: {error:?}");
        Ok(())
    })
    .await?;
    for_each_call::<F>(async |trial| {
        let fixture = &trial.fixture;
        let logged_in = fixture.connect()?;
        logged_in.check().await?;
        fixture.revoke();
        for provider in [logged_in, fixture.connect()?] {
            let (calls, changes) = (fixture.calls().len(), fixture.changes());
            match trial.call(&*provider).await? {
                Some(error) => {
                    ensure!(error.kind == ErrorKind::Credentials, "{error:?}");
                    shows_no_credential(fixture, &error)?;
                }
                None => ensure!(fixture.calls().len() == calls, "a refusal went unnoticed"),
            }
            ensure!(fixture.changes() == changes);
        }
        Ok(())
    })
    .await
}

pub async fn a_missing_machine_is_told_from_a_failure<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let (provider, id) = (fixture.connect()?, fixture.missing_id());
    let described = provider.describe(&id).await;
    if F::MACHINES_VANISH {
        ensure!(described == Ok(None), "{described:?}");
    } else {
        ensure!(described.is_err(), "{described:?}");
    }
    let refusal = provider.power(&id, PowerAction::Off).await.err();
    let refusal = refusal.context("a missing machine was powered off")?;
    ensure!(refusal.had_no_effect(), "{refusal:?}");
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => {
            launcher.delete(&id).await?;
            launcher.force_delete(&id).await?;
        }
        Lifecycle::Group(grouper) => {
            ensure!(grouper.group_of(&id).await?.is_none());
            if capabilities(&fixture.settings()?).detaches {
                grouper.delete(&id).await?;
            }
        }
        Lifecycle::PowerOnly => {}
    }
    ensure!(fixture.changes() == 0, "another machine was changed");
    Ok(())
}

pub async fn lists_go_past_their_first_page<F: Fixture>() -> Result<()> {
    let lists = [
        Operation::List,
        Operation::Group,
        Operation::Describe,
        Operation::Named,
    ];
    for operation in operations::<F>()? {
        if lists.contains(&operation) {
            let trial = Trial::<F>::prepare(operation).await?;
            let error = trial.call(&*trial.fixture.connect()?).await?;
            ensure!(error.is_none(), "{operation:?}: {error:?}");
        }
    }
    Ok(())
}

pub async fn a_name_finds_only_its_own_machine<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let provider = fixture.connect()?;
    let (_, machine) = fixture.machines().remove(0);
    let name = machine.name();
    ensure!(provider.named(name).await?.len() == 1);
    let (start, longer) = (&name[..name.len() - 1], format!("{name}0"));
    let patterns = ["?", "*", "[0-9a-f]", "(", "\\"].map(|it| format!("{start}{it}"));
    for other in patterns
        .iter()
        .map(String::as_str)
        .chain([start, &longer, ".*", ""])
    {
        let found = provider.named(other).await?;
        ensure!(found.is_empty(), "{other:?} is {found:?}");
    }
    Ok(())
}

pub async fn keeps_its_age_through_a_restart<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let (provider, (id, _)) = (fixture.connect()?, fixture.machines().remove(0));
    let read = async || provider.describe(&id).await?.context("called gone");
    let before = read().await?;
    ensure!(
        before.created_at.is_some() && before.cannot_stop.is_none(),
        "{before:?}"
    );
    // The providers' times are in whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for (action, state) in [
        (PowerAction::Off, MachineState::Off),
        (PowerAction::On, MachineState::Running),
    ] {
        provider.power(&id, action).await?;
        eventually("the power changes", async || {
            Ok(read().await?.state == state)
        })
        .await?;
    }
    ensure!(read().await? == before);
    Ok(())
}

pub async fn a_launch_is_told_when_a_deletion_makes_room<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let provider = fixture.connect()?;
    let Lifecycle::Direct(launcher) = provider.lifecycle() else {
        return Ok(());
    };
    fixture.limit_machines(FIRST_MACHINES);
    let refusal = launcher.launch(&request("new-1")).await.err();
    ensure!(
        refusal
            .as_ref()
            .is_some_and(|it| it.kind == ErrorKind::NoRoom),
        "{refusal:?}"
    );
    let mut mistyped = request("worker-1");
    mistyped.location = Some("nowhere".into());
    let refusal = launcher.launch(&mistyped).await.err();
    ensure!(
        refusal
            .as_ref()
            .is_some_and(|it| it.kind == ErrorKind::Rejected),
        "{refusal:?}"
    );

    let (id, machine) = fixture.machines().remove(0);
    launcher.delete(&id).await?;
    eventually("it is deleted", async || Ok(machine.is_deleted())).await?;
    launcher.launch(&request("new-1")).await?;
    Ok(())
}

pub async fn a_failing_provider_is_left_alone<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let (provider, (id, _)) = (fixture.connect()?, fixture.machines().remove(0));
    let outage = fixture.inject(Fault::Error(503, "overloaded").on("*"));
    for _ in 0..100 {
        let error = provider
            .describe(&id)
            .await
            .err()
            .context("it went unnoticed")?;
        ensure!(
            is_passing(error.kind) && error.message.contains("overloaded"),
            "{error:?}"
        );
    }
    ensure!(outage.hits() < 10, "{} calls", outage.hits());
    Ok(())
}

pub async fn failing_launches_are_held_back_and_hold_up_no_fence<F: Fixture>() -> Result<()> {
    let fixture = F::start()?;
    let (provider, (id, _)) = (fixture.connect()?, fixture.machines().remove(0));
    let Lifecycle::Direct(launcher) = provider.lifecycle() else {
        return Ok(());
    };
    for creation in ["POST /**/servers", "POST /**/machines", "POST /**/clone"] {
        fixture.inject(Fault::Error(503, "overloaded").on(creation));
    }
    let requests: Vec<_> = (0..20).map(|it| request(&format!("new-{it}"))).collect();
    for _ in 0..5 {
        for outcome in join_all(requests.iter().map(|it| launcher.launch(it))).await {
            let error = outcome.err().context("it went unnoticed")?;
            ensure!(
                is_passing(error.kind) && error.message.contains("overloaded"),
                "{error:?}"
            );
        }
    }
    let calls = fixture.calls().len();
    ensure!(calls < 40, "{calls} calls");
    Ok(provider.power(&id, PowerAction::Off).await?)
}

async fn for_each_call<F: Fixture>(case: impl AsyncFn(&Trial<F>) -> Result<()>) -> Result<()> {
    for operation in operations::<F>()? {
        let outcome = async { case(&Trial::prepare(operation).await?).await };
        outcome.await.with_context(|| format!("{operation:?}"))?;
    }
    Ok(())
}

/// What came of one call on a new connection.
struct Attempt {
    error: Option<Error>,
    requests: usize,
    changes: usize,
}

async fn attempt<F: Fixture>(trial: &Trial<F>) -> Result<Attempt> {
    let fixture = &trial.fixture;
    let (requests, changes) = (fixture.calls().len(), fixture.changes());
    Ok(Attempt {
        error: trial.call(&*fixture.connect()?).await?,
        requests: fixture.calls().len() - requests,
        changes: fixture.changes() - changes,
    })
}

async fn strike_each_request<F: Fixture>(
    fault: impl Fn(&F) -> Fault,
    is_fitting: impl Fn(ErrorKind) -> bool,
) -> Result<()> {
    for operation in operations::<F>()? {
        let usual = attempt(&Trial::<F>::prepare(operation).await?).await?;
        ensure!(usual.error.is_none(), "{operation:?}: {:?}", usual.error);
        for index in 0..usual.requests {
            let trial = Trial::<F>::prepare(operation).await?;
            let fixture = &trial.fixture;
            let injected = fixture.inject(fault(fixture).on("*").after(index).times(1));
            let outcome = async {
                let struck = attempt(&trial).await?;
                ensure!(injected.hits() == 1, "the fault struck nothing");
                ensure!(struck.changes <= usual.changes, "a change was sent twice");
                match &struck.error {
                    Some(error) => {
                        ensure!(is_fitting(error.kind), "the wrong kind: {error:?}");
                        let is_true = !error.had_no_effect() || struck.changes == 0;
                        ensure!(is_true, "it had an effect, yet gave {error:?}");
                        shows_no_credential(fixture, error)?;
                    }
                    // Only asking again can make up for the fault.
                    None => ensure!(
                        struck.requests > usual.requests && struck.changes == usual.changes,
                        "the fault went unnoticed"
                    ),
                }
                trial.repeat_and_settle().await
            };
            outcome.await.with_context(|| {
                let calls: Vec<_> = fixture.calls().iter().map(ToString::to_string).collect();
                format!("{operation:?}, struck at its request {index}; all calls: {calls:#?}")
            })?;
        }
    }
    Ok(())
}

/// A forged reply may well be believed, so this judges only what is shown of it.
async fn forge_each_reply<F: Fixture>(mut forge: impl FnMut(&F) -> Result<Forgery>) -> Result<()> {
    for operation in operations::<F>()? {
        for index in 0.. {
            let trial = Trial::<F>::prepare(operation).await?;
            let (fixture, provider) = (&trial.fixture, trial.fixture.connect()?);
            // Logs in first, so that the token is among the credentials.
            provider.check().await?;
            let fault = forge(fixture)?.fault();
            let injected = fixture.inject(fault.on("*").after(index).times(1));
            let outcome = trial.call(&*provider).await;
            if injected.hits() == 0 {
                break;
            }
            if let Ok(Some(error)) = &outcome {
                assert_tame(&error.message);
            }
            let shown = outcome.map_err(|wrong_answer| wrong_answer.to_string());
            shows_no_credential(fixture, &shown)
                .with_context(|| format!("{operation:?}, {fault:?} at its request {index}"))?;
        }
    }
    Ok(())
}

/// Whether the operator would wait and try again, rather than call for a person.
fn is_passing(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unknown | ErrorKind::Unavailable)
}

fn shows_no_credential(fixture: &impl Fixture, outcome: &impl Debug) -> Result<()> {
    let shown = format!("{outcome:?}");
    let mut secrets = fixture.credentials().into_iter().chain([JOIN_TOKEN.into()]);
    let leaks = secrets.any(|it| shown.contains(&it));
    ensure!(!leaks, "a credential shows in {shown}");
    Ok(())
}

pub async fn reads_a_console_log<F: Fixture>(keeps_one: bool) -> Result<()> {
    let fixture = F::start()?;
    let (id, machine) = fixture.machines().swap_remove(1);
    let log = fixture.connect()?.console_log(&id).await?;
    let is_its_own = log
        .as_ref()
        .map(|it| it.contains(&format!("{} booted", machine.name())));
    ensure!(
        is_its_own == keeps_one.then_some(true) && fixture.changes() == 0,
        "{log:?}"
    );
    Ok(())
}
