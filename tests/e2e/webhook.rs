//! Machines behind a service that implements the webhook contract.

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction::{Delete, PowerOff, Reboot, Reset};
use noderepair_sandbox::{Builder, Fault, Machine, NodeSpec, Sandbox, Webhook, eventually};
use serde_json::{Value, json};

use crate::drain::{ask, side_by_side};
use crate::support::{apply_ready, gives_reason, in_phase, merge};

fn lab() -> Builder {
    let nodes = ["worker-1", "worker-2"]
        .map(|name| NodeSpec::worker(name).provider_id(&Webhook::id_of(name)));
    nodes.into_iter().fold(Sandbox::builder(), Builder::node)
}

async fn start_service(sb: &Sandbox) -> Result<Webhook> {
    let service = Webhook::start(sb)?;
    sb.apply(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "webhook", "namespace": "noderepair"},
        "stringData": {"endpoint": service.endpoint(), "token": service.token()},
    }))
    .await?;
    Ok(service)
}

fn set(server: Value, changes: Value) -> Value {
    let webhook = json!({"secretRef": {"name": "webhook"}});
    let mut set = side_by_side(json!({"provider": {"hetzner": null, "webhook": webhook}}));
    merge(
        &mut set["spec"]["provider"]["webhook"],
        json!({"server": server}),
    );
    merge(&mut set["spec"], changes);
    set
}

#[tokio::test]
async fn a_set_is_power_only_without_server_parameters_and_replaces_with_them() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let service = start_service(sb).await?;
        let error = sb
            .apply(set(Value::Null, json!({"replicas": 2})))
            .await
            .unwrap_err();
        assert!(
            format!("{error:#}").contains("replicas needs a provider"),
            "{error:#}"
        );
        apply_ready(sb, set(Value::Null, json!({}))).await?;
        service.inject(Fault::LostReply.on("POST /v1/machine/power").times(1));
        let hung = sb.machine("worker-2")?;
        hung.hang();
        in_phase(sb, "worker-2", "Succeeded").await?;
        assert_eq!(hung.power_log(), [Reset]);
        ask(sb, "worker-1", "Replace").await?;
        gives_reason(sb, "worker-1", "StepUnsupported").await?;
        sb.delete("noderepair", "worker-1").await?;
        sb.wait_until_gone("noderepair", "worker-1").await?;

        let locations = json!({"template": {"locations": ["fsn1", "rack-b"]}});
        apply_ready(sb, set(json!({"size": "small"}), locations)).await?;
        service.sell_out("fsn1");
        let lost = service.inject(Fault::LostReply.on("POST /v1/machines").after(1).times(1));
        ask(sb, "worker-1", "Replace").await?;
        in_phase(sb, "worker-1", "Succeeded").await?;
        assert_eq!(sb.machine("worker-1")?.power_log(), [PowerOff, Delete]);
        let launches = service.launches();
        assert_eq!((launches.len(), lost.hits()), (1, 1));
        assert_eq!(launches[0].request["server"], json!({"size": "small"}));
        assert_eq!(launches[0].request["location"], "rack-b");
        let name = launches[0].machine.name();
        assert_eq!(
            sb.get("node", name).await?["spec"]["providerID"],
            Webhook::id_of(name)
        );
        assert!(!sb.operator()?.log().contains(service.token()));
        Ok(())
    };
    lab().run(test).await
}

#[tokio::test]
async fn replicas_launch_and_delete_machines() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let service = start_service(sb).await?;
        for replicas in [5, 4] {
            apply_ready(sb, set(json!({}), json!({"replicas": replicas}))).await?;
            eventually("the set has its size", async || {
                let machines = service.machines();
                let machines = machines.iter().filter(|it| !it.is_deleted()).count();
                let status = &sb.get("nodeset", "workers").await?["status"];
                let nodes = sb.list("nodes").await?.len();
                ensure!(
                    machines == replicas && nodes == replicas,
                    "{machines} machines, {nodes} nodes"
                );
                ensure!(status["readyNodes"] == replicas, "{status}");
                Ok(())
            })
            .await?;
        }
        assert_eq!(service.launches().len(), 3);
        Ok(())
    };
    lab().run(test).await
}

/// The changes to a set that make its machines join a k3s cluster.
pub fn k3s_template() -> Value {
    let bootstrap = json!({"kubeadm": null, "k3s": {"secretRef": {"name": "k3s"}}});
    json!({"template": {"version": "v1.34.3+k3s1", "bootstrap": bootstrap}})
}

/// Both repairs of a stock k3s Node, whose machine the provider knows by this ID.
pub async fn is_rebooted_and_replaced(
    sb: &Sandbox,
    node: &str,
    machine: &Machine,
    id: &str,
) -> Result<()> {
    ask(sb, node, "Reboot").await?;
    let repair = in_phase(sb, node, "Succeeded").await?;
    assert_eq!(repair["status"]["target"]["providerID"], id);
    let matched = sb.get("node", node).await?;
    assert_eq!(matched["spec"]["providerID"], format!("k3s://{node}"));
    assert_eq!(
        matched["metadata"]["annotations"]["noderepair.dev/machine-id"],
        id
    );
    sb.delete("noderepair", node).await?;
    sb.wait_until_gone("noderepair", node).await?;

    ask(sb, node, "Replace").await?;
    in_phase(sb, node, "Succeeded").await?;
    assert_eq!(machine.power_log(), [Reboot, PowerOff, Delete]);
    assert!(sb.find("node", node).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_stock_k3s_node_is_rebooted_and_replaced() -> Result<()> {
    let test = async |sb: &Sandbox| {
        let service = start_service(sb).await?;
        apply_ready(sb, set(json!({}), k3s_template())).await?;
        let (old, id) = (sb.machine("worker-1")?, Webhook::id_of("worker-1"));
        is_rebooted_and_replaced(sb, "worker-1", &old, &id).await?;
        assert_eq!(service.launches().len(), 1);
        Ok(())
    };
    Sandbox::builder()
        .control_plane(1)
        .stock_k3s()
        .workers(1)
        .run(test)
        .await
}
