//! People and their own steps: approval, hooks and notifications.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{Json, Router, routing::post};
use noderepair_sandbox::{
    EXIT_CODE, Machine, NodeSpec, PowerAction, Sandbox, Workload, condition, consistently,
    eventually, hook_cron_job,
};
use serde_json::{Value, json};

use crate::cli;
use crate::detection::{assert_mentions, event};
use crate::scaling::text;
use crate::support::{
    Pool, annotate, ends, gives_reason, in_phase, is_deleted_soon, is_restored, manual,
    no_provider, repairs_of, says, stay_untouched, together,
};

const RUNNER: &str = "runner";

fn hook(name: &str, at: &str, cron_job: &str) -> Value {
    json!({"name": name, "at": at, "cronJob": cron_job})
}

async fn jobs_of(sb: &Sandbox, node: &str) -> Result<Vec<Value>> {
    sb.select("jobs", &format!("noderepair.dev/node={node}"))
        .await
}

/// Ends the running pod of a hook's Job, and returns the Job's name.
async fn end_job(sb: &Sandbox, hook: &str, exit_code: &str) -> Result<String> {
    let what = format!("a pod of hook {hook} to run");
    let pod = eventually(&what, async || {
        let mut pods = sb.list("pods").await?.into_iter();
        Ok(pods.find(|it| {
            text(&it["metadata"]["name"]).starts_with(hook) && it["status"]["phase"] == "Running"
        }))
    });
    let metadata = pod.await?["metadata"].take();
    annotate(
        sb,
        "pod",
        &format!("noderepair/{}", text(&metadata["name"])),
        EXIT_CODE,
        exit_code,
    )
    .await?;
    Ok(text(&metadata["labels"]["job-name"]))
}

/// The hooks whose pods have ended for a node, in order, each with the step that it was told.
fn hooks_run(runner: &Machine, node: &str) -> Vec<String> {
    let pods = runner.ended_pods().into_iter().map(|it| json!(it));
    let own = pods.filter(|it| it["spec"]["containers"][0]["env"][0]["value"] == node);
    let told = |pod: Value| {
        let (job, step) = (
            text(&pod["metadata"]["labels"]["job-name"]),
            text(&pod["spec"]["containers"][0]["env"][2]["value"]),
        );
        format!("{} {step}", job.rsplit_once('-').unwrap_or_default().0)
    };
    own.map(told).collect()
}

async fn a_scale_down_and_a_replacement_wait_for_approval_and_block_nothing(
    sb: &Sandbox,
) -> Result<()> {
    let spec = json!({"replicas": 2, "repair": {"approval": ["Replace", "Remove"], "rebootTimeout": "2s"}});
    let (pool, [broken, other]) = Pool::start(sb, "ask", spec).await?;
    pool.edit(json!({"replicas": 0})).await?;
    gives_reason(sb, "ask-2", "AwaitingApproval").await?;
    stay_untouched(&[&broken, &other]).await?;
    ensure!(is_restored(sb, "ask-2").await?);
    pool.edit(json!({"replicas": 2})).await?;
    ends(sb, "ask-1", "Cancelled").await?;

    broken.break_for_good();
    says(sb, "ask-1", "AwaitingApproval", "lists Replace").await?;
    let repair = repairs_of(sb, "ask-1")
        .await?
        .into_iter()
        .find(|it| it["spec"]["trigger"] == "Health");
    let repair = repair.context("no repair")?;
    ensure!(condition(&repair, "Stalled")["status"] == "True");
    pool.edit(json!({"repair": {"rebootTimeout": "60s"}}))
        .await?;
    other.set_condition("Ready", "False");
    in_phase(sb, "ask-2", "Succeeded").await?;
    pool.ensure_launches(0)?;

    let name = text(&repair["metadata"]["name"]);
    cli::says(sb, &format!("approve {name}"), 0, &["is approved"]).await?;
    is_deleted_soon(&broken).await?;
    cli::says(sb, "history ask-1", 0, &["Approved by"])
        .await
        .map(drop)
}

async fn hooks_run_once_in_order_and_a_failed_one_again_when_deleted(
    sb: &Sandbox,
    runner: &Machine,
) -> Result<()> {
    let mut flaky = hook("flaky", "BeforePower", "absent");
    flaky["onFailure"] = "Continue".into();
    let hooks = [
        hook("last", "BeforeReturn", "waits"),
        hook("first", "BeforeDrain", "waits"),
        flaky,
        hook("middle", "BeforePower", "works"),
    ];
    let (_, [machine]) = Pool::start(sb, "order", json!({"hooks": hooks})).await?;
    sb.apply(Workload::deployment("web", 1).require_node("order-1"))
        .await?;
    sb.wait_for_pods("web", 1).await?;
    sb.apply(manual("order-1", json!({"steps": ["Reboot"]})))
        .await?;

    let job = end_job(sb, "first", "1").await?;
    says(sb, "order-1", "HookFailed", &format!("delete job {job}")).await?;
    ensure!(sb.ready_pod_nodes("web").await? == ["order-1"]);
    sb.delete("job", &format!("noderepair/{job}")).await?;
    end_job(sb, "first", "0").await?;

    says(sb, "order-1", "AwaitingHook", "hook last").await?;
    ensure!(machine.boots() == 2 && !is_restored(sb, "order-1").await?);
    assert_mentions(event(sb, "order-1", "HookFailed").await?, &["HookFailed"]);
    end_job(sb, "last", "0").await?;
    ends(sb, "order-1", "Succeeded").await?;
    ensure!(
        hooks_run(runner, "order-1")
            == [
                "first Reboot",
                "first Reboot",
                "middle Reboot",
                "last Reboot"
            ]
    );
    ensure!(jobs_of(sb, "order-1").await?.is_empty());
    cli::says(
        sb,
        "history order-1",
        0,
        &["hook flaky failed: there is no CronJob noderepair/absent"],
    )
    .await
    .map(drop)
}

async fn a_node_that_comes_back_late_passes_its_hook_first(sb: &Sandbox) -> Result<()> {
    let spec = json!({"health": {"openRepairs": false}, "repair": {"rebootTimeout": "1s"}, "hooks": [hook("tardy", "BeforeReturn", "waits")]});
    let (_, [machine]) = Pool::start(sb, "tardy", spec).await?;
    machine.set_lasting_condition("Ready", "False");
    sb.apply(manual("tardy-1", json!({"steps": ["Reboot"]})))
        .await?;
    in_phase(sb, "tardy-1", "Failed").await?;
    machine.set_lasting_condition("Ready", "True");
    eventually("its Job is made", async || {
        Ok(jobs_of(sb, "tardy-1").await?.pop())
    })
    .await?;
    ensure!(!is_restored(sb, "tardy-1").await?);
    end_job(sb, "tardy", "0").await?;
    eventually("it is uncordoned", async || {
        is_restored(sb, "tardy-1").await
    })
    .await
}

async fn a_dead_node_is_fenced_at_the_timeout_and_only_the_rest_waits(sb: &Sandbox) -> Result<()> {
    let mut slow = hook("slow", "BeforePower", "waits");
    slow["timeout"] = "2s".into();
    let spec = json!({"repair": {"steps": ["Replace"]}, "hooks": [slow]});
    let (_, [machine, _]) = Pool::start(sb, "dead", spec).await?;
    machine.hang();
    says(sb, "dead-1", "HookFailed", "has not finished within 2s").await?;
    let repair = repairs_of(sb, "dead-1").await?.pop().context("no repair")?;
    ensure!(
        condition(&repair, "PodsReleased")["status"] == "True",
        "{}",
        repair["status"]
    );
    consistently(Duration::from_secs(2), "the machine is kept", async || {
        Ok(machine.power_log() == [PowerAction::PowerOff])
    })
    .await?;
    end_job(sb, "slow", "0").await?;
    ends(sb, "dead-1", "Succeeded").await.map(drop)
}

async fn a_drain_runs_its_last_hook_before_the_uncordon(
    sb: &Sandbox,
    runner: &Machine,
) -> Result<()> {
    let hooks = [
        hook("set", "BeforeDrain", "works"),
        hook("never", "BeforePower", "works"),
        hook("unset", "BeforeReturn", "waits"),
    ];
    Pool::start::<1>(sb, "swap", json!({"hooks": hooks})).await?;
    sb.apply(manual("swap-1", json!({"steps": ["Drain"]})))
        .await?;
    in_phase(sb, "swap-1", "Drained").await?;
    annotate(sb, "noderepair", "swap-1", "noderepair.dev/cancel", "done").await?;
    says(sb, "swap-1", "AwaitingHook", "hook unset").await?;
    ensure!(!is_restored(sb, "swap-1").await?);
    end_job(sb, "unset", "0").await?;
    ends(sb, "swap-1", "Cancelled").await?;
    ensure!(hooks_run(runner, "swap-1") == ["set Drain", "unset Drain"]);
    Ok(())
}

async fn messages_stay_text_and_a_silent_service_delays_nothing(sb: &Sandbox) -> Result<()> {
    let received = Arc::new(Mutex::new(Vec::<Value>::new()));
    let inbox = received.clone();
    let take = async move |Json(body)| {
        inbox
            .lock()
            .into_iter()
            .for_each(|mut it| it.push(Value::clone(&body)))
    };
    let routes = Router::new()
        .route("/hush", post(take))
        .route("/silent", post(std::future::pending::<()>));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    for (name, path) in [("silent", "silent"), ("chat", "hush")] {
        let url = format!("http://{address}/{path}\r\n");
        sb.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "noderepair"}, "stringData": {"url": url}})).await?;
    }
    let notifications =
        ["silent", "missing", "chat"].map(|name| json!({"secretRef": {"name": name}}));
    let spec = json!({"notifications": notifications, "limits": {"maxUnhealthy": 1}, "health": {"openRepairs": false}});
    let (_, machines) = Pool::start::<2>(sb, "chat", spec).await?;
    sb.apply(manual(
        "chat-1",
        json!({"steps": ["Reboot"], "reason": "<!channel> disk"}),
    ))
    .await?;
    ends(sb, "chat-1", "Succeeded").await?;
    machines
        .iter()
        .for_each(|it| it.set_condition("Ready", "False"));

    let messages = eventually("three messages", async || {
        Ok(received
            .lock()
            .ok()
            .map(|it| it.clone())
            .filter(|it| it.len() >= 3))
    })
    .await?;
    let fields = |it: &Value| {
        ["event", "node", "set", "step", "reason"]
            .map(|key| text(&it[key]))
            .join(" ")
    };
    assert_mentions(fields(&messages[0]), &["Started chat-1 chat Reboot"]);
    assert_mentions(
        &messages[0]["text"],
        &["node chat-1", "Reboot", "&lt;!channel&gt; disk"],
    );
    ensure!(
        fields(&messages[1]) == "Ended chat-1 chat Reboot Rebooted",
        "{messages:?}"
    );
    ensure!(
        fields(&messages[2]) == "NeedsPerson  chat  TooManyUnhealthy",
        "{messages:?}"
    );
    assert_mentions(
        event(sb, "chat", "NotificationFailed").await?,
        &["was not delivered"],
    );
    ensure!(!sb.operator()?.log().contains(&address.to_string()));
    Ok(())
}

async fn a_refused_reboot_pod_is_sent_again_once_its_namespace_admits_it(
    sb: &Sandbox,
) -> Result<()> {
    let level = |level: &str| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    sb.patch("namespace", "noderepair-reboot", level("baseline"))
        .await?;
    let (_, [machine]) = Pool::start(sb, "psa", no_provider(json!({}))).await?;
    sb.apply(manual("psa-1", json!({}))).await?;
    says(sb, "psa-1", "RebootNeeded", "violates PodSecurity").await?;
    let check = "check --reboot-image=simulated --reboot-namespace=noderepair-reboot";
    cli::says(
        sb,
        check,
        3,
        &["Namespace noderepair-reboot refuses a reboot pod"],
    )
    .await?;
    sb.patch("namespace", "noderepair-reboot", level("privileged"))
        .await?;
    ends(sb, "psa-1", "Succeeded").await?;
    ensure!(machine.boots() == 2);
    Ok(())
}

#[tokio::test]
async fn people_and_their_own_steps_have_their_say() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let runner = &sb.add_node(NodeSpec::new(RUNNER)).await?;
        sb.apply(hook_cron_job("works", RUNNER, Some(0))).await?;
        sb.apply(hook_cron_job("waits", RUNNER, None)).await?;
        together!(
            a_scale_down_and_a_replacement_wait_for_approval_and_block_nothing(sb),
            hooks_run_once_in_order_and_a_failed_one_again_when_deleted(sb, runner),
            a_dead_node_is_fenced_at_the_timeout_and_only_the_rest_waits(sb),
            a_node_that_comes_back_late_passes_its_hook_first(sb),
            a_drain_runs_its_last_hook_before_the_uncordon(sb, runner),
            messages_stay_text_and_a_silent_service_delays_nothing(sb),
            a_refused_reboot_pod_is_sent_again_once_its_namespace_admits_it(sb),
        )
        .await?;
        sb.patch(
            "cronjob",
            "noderepair/waits",
            json!({"spec": {"suspend": false}}),
        )
        .await?;
        let findings = [
            "No image is known for reboot pods",
            "CronJob noderepair/absent does not exist",
            "CronJob noderepair/waits is not suspended",
            "Secret noderepair/missing does not exist",
            "For reboot pods, system:serviceaccount:noderepair:noderepair must be allowed to: create pods in noderepair",
        ];
        cli::says(sb, "check", 3, &findings).await.map(drop)
    };
    Sandbox::builder()
        .operator_args(crate::support::REBOOT_PODS)
        .run(test)
        .await
}
