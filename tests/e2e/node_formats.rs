//! Nodes are listed as protobuf and watched as JSON, so the two must read the same.

use anyhow::{Context, Result};
use futures::AsyncReadExt;
use noderepair_fleet::NodeView;
use noderepair_fuzz::{any, check, vec};
use noderepair_sandbox::{NodeSpec, Sandbox};
use serde_json::{Value, json};

async fn list(sb: &Sandbox, query: &str, format: &str) -> Result<Vec<u8>> {
    let request = http::Request::get(format!("/api/v1/nodes?{query}")).header("accept", format);
    let (client, mut body) = (sb.client(), Vec::new());
    let reply = client.request_stream(request.body(Vec::new())?).await?;
    Box::pin(reply).read_to_end(&mut body).await?;
    Ok(body)
}

#[tokio::test]
async fn a_node_reads_the_same_in_both_formats_and_damage_is_no_panic() -> Result<()> {
    let held = NodeSpec::worker("a").annotation("noderepair.dev/hold", "é\n");
    let cluster = Sandbox::builder().without_crds().without_operator();
    let sb = &cluster.node(held).workers(1).start().await?;
    let taint = json!({"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z"});
    let patch = json!({
        "metadata": {"finalizers": ["example.org/keep"]},
        "spec": {"unschedulable": true, "taints": [taint]},
    });
    sb.patch("node", "a", patch).await?;
    sb.delete("node", "a").await?;

    let binary = list(sb, "limit=1", "application/vnd.kubernetes.protobuf").await?;
    let (nodes, page) =
        NodeView::decode_list(binary.clone().into()).context("the list is not protobuf")?;
    let version = page.resource_version.unwrap_or_default();
    let same_moment = format!("limit=1&resourceVersion={version}&resourceVersionMatch=Exact");
    let text = list(sb, &same_moment, "application/json").await?;
    let expected: Value = serde_json::from_slice(&text)?;
    let expected_nodes: Vec<NodeView> = serde_json::from_value(expected["items"].clone())?;
    assert_eq!(nodes, expected_nodes);
    let next_page = format!("continue={}", page.continue_.unwrap_or_default());
    let rest: Value = serde_json::from_slice(&list(sb, &next_page, "application/json").await?)?;
    assert_eq!(rest["items"][0]["metadata"]["name"], "worker-1");
    assert!(nodes[0].deleting && nodes[0].unschedulable && nodes[0].hold().is_some());
    assert_eq!(NodeView::decode_list(text.into()), None);

    check(vec((0..binary.len(), any::<u8>()), 1..8), |damage| {
        let mut damaged = binary.clone();
        for (index, byte) in damage {
            damaged[index] = byte;
        }
        if let Some((nodes, _)) = NodeView::decode_list(damaged.into()) {
            assert!(nodes.len() < binary.len());
        }
    });
    Ok(())
}
