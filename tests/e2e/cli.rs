//! The command line, as a person on call uses it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{NodeSpec, Sandbox, Workload, budget_max_unavailable, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::control_plane::servers;
use crate::support::{apply_ready, gives_reason, in_phase, is_restored, manual, merge, workers};

const ELECTED: &[&str] = &["--leader-elect=true", "--lease-duration=20s"];

/// The binary that the sandbox runs as the operator.
pub async fn binary() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("NODEREPAIR_BIN").filter(|path| !path.is_empty()) {
        return Ok(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path));
    }
    Sandbox::prepare().await?;
    let test = std::env::current_exe()?;
    Ok(test
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("noderepair"))
}

/// Returns the exit code, the output and the remarks.
async fn run(sb: &Sandbox, arguments: &str) -> Result<(i32, String, String)> {
    let ended = Command::new(binary().await?)
        .env_clear()
        .env("PATH", noderepair_sandbox::FenceDevice::PATH)
        .env("KUBECONFIG", "/dev/null")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .arg("--kubeconfig")
        .arg(sb.kubeconfig())
        .args(arguments.split(' '))
        .kill_on_drop(true)
        .output()
        .await?;
    let code = ended.status.code().context("it was killed")?;
    Ok((
        code,
        String::from_utf8(ended.stdout)?,
        String::from_utf8(ended.stderr)?,
    ))
}

/// Requires the exit code and each phrase, and returns the output.
pub async fn says(
    sb: &Sandbox,
    arguments: &str,
    expected: i32,
    phrases: &[&str],
) -> Result<String> {
    let (code, output, remarks) = run(sb, arguments).await?;
    let all = format!("$ {arguments}\n{output}{remarks}");
    println!("{all}");
    ensure!(code == expected, "exit code {code}, not {expected}: {all}");
    let missing = phrases.iter().find(|phrase| !all.contains(**phrase));
    ensure!(missing.is_none(), "{missing:?} is missing: {all}");
    Ok(output)
}

async fn comes_to_say(
    sb: &Sandbox,
    arguments: &str,
    expected: i32,
    phrases: &[&str],
) -> Result<String> {
    eventually(arguments, async || {
        says(sb, arguments, expected, phrases).await.map(Some)
    })
    .await
}

/// Runs the command that `explain` gives for a reason.
async fn follow_advice(sb: &Sandbox, node: &str, reason: &str) -> Result<()> {
    let told: Value =
        serde_json::from_str(&says(sb, &format!("explain {node} -o json"), 0, &[]).await?)?;
    let mut reasons = told["reasons"].as_array().into_iter().flatten();
    let command = reasons
        .find(|why| why["reason"] == reason)
        .and_then(|why| why["command"].as_str());
    let command = command.context("no command is given")?;
    if let Some(arguments) = command.strip_prefix("noderepair ") {
        return says(sb, arguments, 0, &[]).await.map(drop);
    }
    let words = command.split_whitespace().skip(1);
    let words: Vec<_> = words
        .take_while(|it| *it != "#")
        .map(|it| it.trim_matches('\''))
        .collect();
    sb.kubectl(&words).await.map(drop)
}

fn name(repair: &Value) -> String {
    repair["metadata"]["name"]
        .as_str()
        .unwrap_or_default()
        .into()
}

#[tokio::test]
async fn check_passes_a_sound_cluster_and_names_each_flaw() -> Result<()> {
    let sandbox = Sandbox::builder()
        .workers(2)
        .without_operator()
        .without_crds();
    sandbox
        .run(async |sb| {
            says(sb, "check", 1, &["crds | kubectl apply"]).await?;
            sb.apply(says(sb, "crds", 0, &[]).await?).await?;
            sb.kubectl(&["wait", "--for=condition=Established", "crd", "--all"])
                .await?;
            for sample in ["ekco", "node-health-check"] {
                let sets = says(
                    sb,
                    &format!("import ../crates/noderepair/tests/samples/{sample}.yaml"),
                    0,
                    &[],
                )
                .await?;
                sb.apply(sets).await?;
            }
            says(
                sb,
                "check",
                3,
                &["NodeSets pool-a, workers overlap", "has no provider"],
            )
            .await?;
            sb.kubectl(&["delete", "nodesets", "--all"]).await?;

            sb.apply(workers(json!({}))).await?;
            says(
                sb,
                "check",
                0,
                &["each of its 2 nodes has a machine", "user data can be made"],
            )
            .await?;
            says(
                sb,
                "check --service-account other",
                3,
                &[
                    "system:serviceaccount:noderepair:other",
                    "create pods/eviction",
                    "kubeadm joins",
                ],
            )
            .await?;
            says(sb, "check --context absent", 1, &["absent"]).await?;
            let slips = json!({"repair": {"rebootTimeout": "5ms"}, "limits": {"maxUnhealthy": 0, "minReady": "80%"}});
            sb.apply(workers(slips)).await?;
            sb.cloud().protect(&sb.machine("worker-2")?);
            says(sb, "check", 0, &["rebootTimeout is 5ms", "acts as 1", "minReady of 80%", "A repair of worker-2 may be held up by the machine: it has deletion protection"]).await?;
            let server = json!({"type": "cx333", "image": "ubunto-24.04"});
            let typos = json!({"provider": {"hetzner": {"server": server}}, "template": {"locations": ["fns1"]}});
            sb.apply(workers(typos)).await?;
            says(sb, "check", 3, &["cx333", "ubunto-24.04", "fns1"]).await?;
            sb.apply(workers(json!({}))).await?;

            sb.add_node(NodeSpec::worker("bare").without_provider_id())
                .await?;
            sb.add_node(NodeSpec::worker("lost").provider_id("hcloud://987654"))
                .await?;
            sb.apply(Workload::deployment("web", 1).require_node("worker-1"))
                .await?;
            sb.apply(budget_max_unavailable("web", 0)).await?;
            let healer =
                json!([{"name": "main", "image": "registry.example/magnum-auto-healer:v1"}]);
            sb.apply(Workload::deployment("healer", 1).pod_spec("containers", healer))
                .await?;
            sb.delete("configmap", "kube-public/cluster-info").await?;
            comes_to_say(
                sb,
                "check",
                3,
                &[
                    "Node bare has no spec.providerID",
                    "hcloud://987654, which these credentials do not see",
                    "a drain of worker-1 never ends",
                    "runs magnum-auto-healer",
                    "cluster-info",
                    "Failed: 5.",
                ],
            )
            .await?;
            sb.delete("secret", "noderepair/hcloud").await?;
            says(sb, "check", 3, &["Secret noderepair/hcloud does not exist"]).await?;
            assert!(sb.cloud().calls("WRITE").is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn check_matches_etcd_members_to_nodes() -> Result<()> {
    Sandbox::builder()
        .control_plane(1)
        .without_operator()
        .run(async |sb| {
            sb.apply(servers(json!({}))).await?;

            let found = says(sb, "check", 0, &["control-plane joins", "is the last one"]).await?;
            assert!(!found.contains("belongs to no node"));
            says(
                sb,
                "check --etcd-secret absent",
                3,
                &["noderepair/absent: it does not exist"],
            )
            .await?;
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_repair_is_planned_refused_or_followed_to_its_end() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .run(async |sb| {
            says(sb, "repair worker-9", 1, &["there is no Node worker-9"]).await?;
            says(sb, "repair worker-1", 1, &["no NodeSet selects"]).await?;
            apply_ready(sb, workers(json!({"template": null}))).await?;
            says(
                sb,
                "repair worker-1 --steps replace",
                1,
                &["needs spec.template"],
            )
            .await?;
            says(
                sb,
                "repair worker-1 --dry-run",
                0,
                &["Reboot: ", "nothing was touched"],
            )
            .await?;
            let plans = ["worker-1: Reboot: ", "worker-2: This was a dry run"];
            says(sb, "repair -l pool=workers --dry-run", 0, &plans).await?;
            says(sb, "repair -l pool=none", 1, &["no Node matches"]).await?;
            says(
                sb,
                "repair worker-1 worker-9",
                1,
                &["no repair was created"],
            )
            .await?;
            assert!(sb.list("noderepairs").await?.is_empty());
            assert!(sb.machine("worker-1")?.power_log().is_empty());

            says(
                sb,
                "repair node/worker-1 --reason kernel --wait --timeout 90s",
                0,
                &["Succeeded (Rebooted)"],
            )
            .await?;
            assert_eq!(sb.machine("worker-1")?.power_log().len(), 1);
            says(
                sb,
                "explain worker-1",
                0,
                &["is healthy", "a reboot was asked for"],
            )
            .await?;
            let repair = says(
                sb,
                "repair worker-2 --steps Drain --wait --timeout 90s -o json",
                0,
                &[],
            )
            .await?;
            assert_eq!(
                serde_json::from_str::<Value>(&repair)?["status"]["phase"],
                "Drained"
            );
            follow_advice(sb, "worker-2", "Drained").await?;
            assert!(is_restored(sb, "worker-2").await?);
            let story = [
                ": kernel",
                "soft reboot",
                "node worker-2, Cancelled",
                "cancelled it",
            ];
            let told = says(sb, "history", 0, &story).await?;
            assert!(!told.contains("a person") && !told.contains("somebody"));
            let rebooted = name(&in_phase(sb, "worker-1", "Succeeded").await?);
            says(sb, &format!("cancel {rebooted}"), 3, &["Too late"]).await?;

            sb.delete("secret", "noderepair/hcloud").await?;
            says(
                sb,
                "repair worker-2 --wait --timeout 90s",
                3,
                &["ProviderCredentials", "still open"],
            )
            .await?;
            says(
                sb,
                "status",
                3,
                &["A person is needed", "NodeRepair worker-2-manual-"],
            )
            .await?;
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_person_retries_a_failed_repair_and_takes_over_and_every_record_stays() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .run(async |sb| {
            let reboots = |timeout: &str| {
                workers(json!({"repair": {"steps": ["Reboot"], "rebootTimeout": timeout}}))
            };
            apply_ready(sb, reboots("2s")).await?;
            sb.machine("worker-1")?.break_for_good();
            let failed = name(&in_phase(sb, "worker-1", "Failed").await?);
            says(
                sb,
                "cancel worker-1",
                1,
                &["there is no NodeRepair", &failed],
            )
            .await?;
            sb.apply(reboots("10m")).await?;
            says(
                sb,
                &format!("cancel {failed} --reason again"),
                0,
                &["has let node worker-1 go"],
            )
            .await?;

            let second = name(&in_phase(sb, "worker-1", "Rebooting").await?);
            let replace = "repair worker-1 --steps Replace --reason disk --wait --timeout 90s";
            let taken = format!("takes over from {second}");
            says(sb, replace, 0, &[&taken, "Succeeded (Replaced)"]).await?;

            let story = [
                "the operator (Health): Ready was",
                "hard reboot; did not help",
                "cancelled it: again",
                "took over with NodeRepair worker-1-manual-",
                ": disk",
                " deleted",
            ];
            says(sb, "history worker-1", 0, &story).await?;
            let replaced = in_phase(sb, "worker-1", "Succeeded").await?;
            let successor = replaced["status"]["launches"][0]["nodeName"]
                .as_str()
                .context("no successor")?;
            let lineage = format!("{successor} replaced worker-1");
            let told = says(sb, &format!("history {successor}"), 0, &[&lineage]).await?;
            assert!(!told.contains(&failed));
            says(sb, "history worker-2", 0, &["No repair of node worker-2"])
                .await
                .map(drop)
        })
        .await
}

#[tokio::test]
async fn a_pause_holds_every_repair_until_resume() -> Result<()> {
    Sandbox::builder()
        .workers(2)
        .operator_args(ELECTED)
        .run(async |sb| {
            apply_ready(sb, workers(json!({}))).await?;
            says(
                sb,
                "pause -n default",
                1,
                &["nothing was paused", "-n noderepair"],
            )
            .await?;
            says(sb, "pause --reason upgrade", 0, &["(upgrade)"]).await?;
            says(sb, "pause --reason other", 0, &["(upgrade)", "already"]).await?;
            says(
                sb,
                "repair worker-1 --wait --timeout 1s",
                4,
                &["still open"],
            )
            .await?;
            gives_reason(sb, "worker-1", "Paused").await?;
            says(sb, "repair worker-1", 1, &["already has the repair"]).await?;
            comes_to_say(
                sb,
                "status",
                0,
                &["The operator runs", "(upgrade)", "worker-1-manual-"],
            )
            .await?;
            says(sb, "explain worker-1", 0, &["$ noderepair resume"]).await?;
            says(sb, "resume -n default", 1, &["nothing was resumed"]).await?;
            assert!(is_restored(sb, "worker-1").await?);

            says(sb, "resume", 0, &["Resumed"]).await?;
            in_phase(sb, "worker-1", "Succeeded").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn explain_gives_the_commands_that_unblock_a_node() -> Result<()> {
    Sandbox::builder().workers(3).run(async |sb| {
        says(sb, "explain worker-9", 1, &["there is no Node"]).await?;
        says(sb, "explain worker-1", 0, &["No NodeSet selects it"]).await?;
        let mut set = workers(json!({"mode": "Observe"}));
        merge(&mut set, json!({"spec": {"health": {"conditions": [{"type": "Ready", "statuses": ["Unknown"], "for": "1h"}]}}}));
        apply_ready(sb, set).await?;
        sb.kubectl(&["annotate", "node", "worker-1", "noderepair.dev/hold=forensics"]).await?;
        sb.machine("worker-1")?.hang();
        comes_to_say(sb, "explain worker-1", 0, &["Ready is Unknown", "forensics", "the health timer ends", "operator's clock"]).await?;
        follow_advice(sb, "worker-1", "Held").await?;
        follow_advice(sb, "worker-1", "Observing").await?;
        let told = says(sb, "explain worker-1", 0, &["is unhealthy"]).await?;
        assert!(!told.contains("Held") && !told.contains("Observ"));

        sb.apply(Workload::deployment("web", 1).require_node("worker-2")).await?;
        sb.apply(budget_max_unavailable("web", 0)).await?;
        sb.wait_for_pods("web", 1).await?;
        says(sb, "repair worker-2 --steps Drain", 0, &[]).await?;
        gives_reason(sb, "worker-2", "BudgetExhausted").await?;
        says(sb, "explain worker-2", 0, &["drain.timeout ends", "the drain began"]).await?;
        follow_advice(sb, "worker-2", "BudgetExhausted").await?;
        in_phase(sb, "worker-2", "Drained").await?;

        sb.machine("worker-3")?.hang();
        comes_to_say(sb, "explain worker-1", 0, &["TooManyUnhealthy: 2 of 3"]).await.map(drop)
    }).await
}

#[tokio::test]
async fn cleanup_removes_only_what_a_stopped_operator_left() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .operator_args(ELECTED)
        .run(async |sb| {
            apply_ready(sb, workers(json!({}))).await?;
            sb.kubectl(&["cordon", "worker-3"]).await?;
            sb.apply(manual("worker-1", json!({"steps": ["Drain"]})))
                .await?;
            in_phase(sb, "worker-1", "Drained").await?;
            let held = sb
                .cloud()
                .inject(noderepair_sandbox::Fault::HangBefore.on("DELETE /servers/*"));
            sb.apply(manual("worker-2", json!({"steps": ["Remove"]})))
                .await?;
            held.arrived().await?;
            says(sb, "cancel worker-2", 3, &["Too late", "has committed"]).await?;
            says(sb, "repair worker-2", 1, &["which is removing it"]).await?;
            says(sb, "cleanup --yes", 1, &["still running"]).await?;

            sb.operator()?.terminate().await?;
            says(sb, "cancel worker-1 --timeout 0s", 4, &["not done so yet"]).await?;
            says(sb, "pause", 0, &["does not run"]).await?;
            says(
                sb,
                "cleanup",
                3,
                &[
                    "found the cordon on Node worker-1",
                    "found the out-of-service taint on Node worker-2",
                    "has committed to retiring node worker-2",
                    "to be powered off",
                ],
            )
            .await?;
            assert!(!is_restored(sb, "worker-1").await?);
            says(
                sb,
                "cleanup --yes",
                0,
                &["removed Lease", "removed ConfigMap"],
            )
            .await?;
            assert!(is_restored(sb, "worker-1").await? && is_restored(sb, "worker-2").await?);
            assert_eq!(
                sb.get("node", "worker-3").await?["spec"]["unschedulable"],
                true
            );
            sb.kubectl(&["delete", "crd", "--all", "--timeout=60s"])
                .await?;
            says(sb, "cleanup", 0, &["nothing to remove"]).await?;
            says(sb, "pause", 1, &["No operator is evident"])
                .await
                .map(drop)
        })
        .await
}
