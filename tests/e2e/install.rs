//! The chart, the plain manifests, the rights that they grant, and the examples.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use noderepair_sandbox::{NodeSpec, Sandbox, Workload, eventually};
use serde_json::json;
use tokio::process::Command;

use crate::detection::{assert_mentions, fail, stays_quiet};
use crate::leadership::leads;
use crate::support::{apply_ready, in_phase, is_restored, manual, workers};

const OURS: &str = "app.kubernetes.io/name=noderepair";

/// The absolute path of a file or folder in `deploy/`.
pub fn deploy(path: &str) -> String {
    format!("{}/../deploy/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A stand-in for Node Health Check's kind, which takes any spec.
pub async fn install_checker_kind(sb: &Sandbox) -> Result<()> {
    let name = "nodehealthchecks.remediation.medik8s.io";
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    sb.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "remediation.medik8s.io",
            "scope": "Cluster",
            "names": {"kind": "NodeHealthCheck", "plural": "nodehealthchecks"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    }))
    .await?;
    eventually("the kind to be served", async || {
        sb.list("nodehealthchecks").await.map(drop)
    })
    .await
}

/// Gives what it printed to stderr.
async fn helm(sb: &Sandbox, args: &[&str]) -> Result<String> {
    let output = Command::new(sb.kubectl_path().with_file_name("helm"))
        .env_clear()
        .env("HOME", sb.folder())
        .env("KUBECONFIG", sb.kubeconfig())
        .args(args)
        .arg("--namespace=noderepair")
        .kill_on_drop(true)
        .output()
        .await
        .context("running the helm that lies beside kubectl")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "helm {args:?}: {stderr}");
    Ok(stderr.into())
}

/// Runs a test in a cluster that has neither the kinds nor the operator's rights.
async fn in_bare_cluster(test: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
    let linux = |name| NodeSpec::worker(name).label("kubernetes.io/os", "linux");
    Sandbox::builder()
        .node(linux("worker-1"))
        .node(linux("worker-2"))
        .without_crds()
        .without_operator()
        .run(async |sb| {
            let (base, switches) = (deploy("manifests/rbac.yaml"), deploy("rbac"));
            sb.kubectl(&["delete", "-f", &base, "-f", &switches])
                .await?;
            test(sb).await
        })
        .await
}

/// Pods are only simulated, so the real operator runs beside them with their arguments and rights.
async fn runs_restricted_on_two_nodes_and_repairs_nothing(sb: &Sandbox) -> Result<()> {
    let namespace = sb.get("namespace", "noderepair").await?;
    let level = &namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
    assert_eq!(level, "restricted");
    let pods = eventually("a replica on each node", async || {
        let pods = sb.select("pods", OURS).await?;
        let nodes: BTreeSet<_> = pods
            .iter()
            .filter_map(|pod| pod["spec"]["nodeName"].as_str())
            .collect();
        Ok((nodes.len() == 2).then(|| pods.clone()))
    })
    .await?;
    let args: Vec<String> =
        serde_json::from_value(pods[0]["spec"]["containers"][0]["args"].clone())?;
    assert_eq!(args[..2], ["run", "--listen=0.0.0.0:8080"]);
    assert!(args.iter().any(|it| it == "--history-age=720h"), "{args:?}");
    let mut args: Vec<_> = args[2..].iter().map(String::as_str).collect();
    args.push("--leader-elect=true");
    let operator = sb.add_operator(&args).await?;
    operator.start().await?;
    leads(&operator).await?;
    fail(sb, "worker-1")?;
    stays_quiet(sb, 3).await?;
    assert!(sb.list("nodesets").await?.is_empty());
    operator.terminate().await.map(drop)
}

async fn nothing_is_left(sb: &Sandbox) -> Result<()> {
    let kinds = "deployments,replicasets,pods,pdb,serviceaccounts,configmaps,\
                 roles,rolebindings,clusterroles,clusterrolebindings,crds,namespaces,leases,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    eventually("everything to be gone", async || {
        let all = sb.kubectl(&["get", kinds, "-A", "-o", "name"]).await?;
        let left: Vec<_> = all.lines().filter(|it| it.contains("noderepair")).collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn helm_installs_upgrades_and_uninstalls() -> Result<()> {
    in_bare_cluster(async |sb| {
        let chart = deploy("helm/noderepair");
        sb.apply(std::fs::read_to_string(deploy("namespace.yaml"))?)
            .await?;
        let typo = ["install", "noderepair", &chart, "--set=rbac.bootsrap=true"];
        assert_mentions(helm(sb, &typo).await.unwrap_err(), &["bootsrap"]);
        helm(sb, &["install", "noderepair", &chart]).await?;
        runs_restricted_on_two_nodes_and_repairs_nothing(sb).await?;

        let more = "--set=rbac.bootstrap=true,rbac.ceph=true,monitoring.dashboard=true";
        let own_flag = "--set-json=extraArgs=[\"--history-age=1h\"]";
        let extras = r#"--set-json={"global": {}, "commonLabels": {"team": "sre"}, "extraContainers": [{"name": "hook", "image": "i"}],
            "affinity": {"nodeAffinity": {}}, "extraObjects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "extra"}}]}"#;
        helm(sb, &["upgrade", "noderepair", &chart, more, own_flag, extras]).await?;
        let deployment = sb.get("deployment", "noderepair/noderepair").await?;
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].to_string();
        assert!(args.ends_with(r#""--history-age=1h"]"#), "{args}");
        assert!(args.contains("--history-count=500"), "{args}");
        let pod = &deployment["spec"]["template"]["spec"];
        assert!(pod["containers"][1]["name"] == "hook" && pod["affinity"]["podAntiAffinity"].is_object(), "{pod}");
        let role = sb.get("role", "kube-system/noderepair-bootstrap").await?;
        assert_eq!(role["metadata"]["labels"]["team"], "sre");
        sb.get("configmap", "noderepair/extra").await?;

        let operator = sb.operator()?;
        operator.start().await?;
        sb.apply(manual("worker-2", json!({"steps": ["Drain"]}))).await?;
        sb.apply(manual("only-planned", json!({"nodeName": "worker-1", "steps": ["Drain"], "dryRun": true}))).await?;
        sb.wait_for("node", "worker-2", "/spec/unschedulable", true).await?;
        operator.terminate().await?;
        // The API server takes up to half a minute to learn of the kind that the policy names.
        eventually("the policy is in force", async || {
            let rehearsal = ["-n=noderepair", "delete", "deployment/noderepair", "--dry-run=server", "--warnings-as-errors"];
            Ok(sb.kubectl(&rehearsal).await.is_err_and(|it| it.to_string().contains("has not ended")))
        })
        .await?;
        let warnings = helm(sb, &["uninstall", "noderepair"]).await?;
        assert!(!warnings.contains("only-planned"), "{warnings}");
        assert_mentions(warnings, &["NodeRepair worker-2 has not ended", "noderepair cleanup"]);
        crate::cli::says(sb, "cleanup --yes", 0, &["worker-2"]).await?;
        assert!(is_restored(sb, "worker-2").await?);

        let kept = "crd/nodesets.noderepair.dev crd/noderepairs.noderepair.dev \
                    crd/noderepairtemplates.noderepair.dev namespace/noderepair";
        let delete: Vec<_> = ["delete"].into_iter().chain(kept.split(' ')).collect();
        sb.kubectl(&delete).await?;
        nothing_is_left(sb).await
    })
    .await
}

#[tokio::test]
async fn the_plain_manifests_install_and_uninstall() -> Result<()> {
    in_bare_cluster(async |sb| {
        sb.kubectl(&["apply", "--server-side", "-k", &deploy("")])
            .await?;
        runs_restricted_on_two_nodes_and_repairs_nothing(sb).await?;
        sb.kubectl(&["delete", "-k", &deploy("")]).await?;
        nothing_is_left(sb).await
    })
    .await
}

#[tokio::test]
async fn workers_are_repaired_with_every_switch_off() -> Result<()> {
    Sandbox::builder()
        .workers(3)
        .without_operator()
        .run(async |sb| {
            sb.kubectl(&["delete", "-f", &deploy("rbac")]).await?;
            let operator = sb.add_operator(&["--leader-elect=true"]).await?;
            operator.start().await?;
            let bootstrap = json!({"kubeadm": null, "custom": {"userData": "#cloud-config"}});
            let changes =
                json!({"repair": {"rebootTimeout": "3s"}, "template": {"bootstrap": bootstrap}});
            apply_ready(sb, workers(changes)).await?;
            sb.apply(Workload::deployment("web", 6)).await?;
            sb.wait_for_pods("web", 6).await?;

            sb.machine("worker-1")?.break_for_good();
            in_phase(sb, "worker-1", "Succeeded").await?;
            sb.apply(manual("worker-2", json!({"steps": ["Replace"]})))
                .await?;
            in_phase(sb, "worker-2", "Succeeded").await?;

            let mut refused = operator.proxy().calls("*");
            refused.retain(|call| call.status == Some(403));
            assert!(refused.is_empty(), "{refused:#?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn every_example_applies() -> Result<()> {
    Sandbox::builder()
        .without_operator()
        .run(async |sb| {
            install_checker_kind(sb).await?;
            for entry in std::fs::read_dir(deploy("examples"))? {
                let path = entry?.path();
                sb.apply(std::fs::read_to_string(&path)?)
                    .await
                    .with_context(|| path.display().to_string())?;
            }
            for kind in ["nodesets", "noderepairs", "noderepairtemplates"] {
                assert!(!sb.list(kind).await?.is_empty(), "no example of {kind}");
            }
            for set in sb.list("nodesets").await? {
                assert_eq!(set["spec"]["mode"], "Observe", "{}", set["metadata"]);
            }
            Ok(())
        })
        .await
}
