//! `--keep`: breaking and mending machines by annotating their Nodes.

use std::collections::HashMap;

use anyhow::{Result, bail};
use noderepair_sandbox::{Machine, PowerAction, Sandbox};
use serde_json::json;
use tokio::time::sleep;

use crate::command_line;
use crate::narrator::{Narrator, REFRESH};

/// Taken off once it has been obeyed, so that the same order can be given again.
const ORDER: &str = "demo";

/// The boot in which each machine was hung, by server ID.
type Hangs = HashMap<u64, usize>;

/// Runs for ever.
pub async fn serve(sandbox: &Sandbox, mut narrator: Narrator) -> Result<()> {
    print_instructions(sandbox)?;
    let (mut hangs, mut last_error) = (Hangs::new(), None);
    loop {
        let obeyed = obey_orders(sandbox, &narrator, &mut hangs).await;
        let shown = narrator.refresh(sandbox).await;
        // The cluster is the user's to break, so an error is told once and is not the end.
        let error = obeyed.and(shown).err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            eprintln!("{error}");
        }
        last_error = error;
        sleep(REFRESH).await;
    }
}

fn print_instructions(sandbox: &Sandbox) -> Result<()> {
    let command_line = command_line::install(sandbox)?;
    let (kubeconfig, kubectl) = (sandbox.kubeconfig(), sandbox.kubectl_path());
    println!(
        "
The cluster stays up until Ctrl-C. The operator's log is {folder}/operator-0.log
In another terminal:

  export KUBECONFIG='{kubeconfig}'
  export KUBECACHEDIR='{folder}/kubectl-cache'
  export PATH='{command_line}':'{programs}':\"$PATH\"

Break a node, or mend it. Three broken at once open the breaker.

  kubectl annotate node worker-3 {ORDER}=unready   # NotReady until it is rebooted
  kubectl annotate node worker-4 {ORDER}=hang      # silent until it is reset
  kubectl annotate node worker-5 {ORDER}=unplug    # off the network, even after a reboot
  kubectl annotate node worker-5 {ORDER}=mend      # undoes any of these

Commands to try:

  kubectl get nodes,nodesets,noderepairs
  noderepair status
  noderepair history worker-2
  noderepair explain worker-3
  noderepair repair worker-6 --steps Replace --dry-run
  noderepair repair worker-6 --steps Reboot --reason 'new kernel' --wait
",
        command_line = command_line.display(),
        kubeconfig = kubeconfig.display(),
        folder = sandbox.folder().display(),
        programs = kubectl.parent().unwrap_or(&kubectl).display(),
    );
    Ok(())
}

async fn obey_orders(sandbox: &Sandbox, narrator: &Narrator, hangs: &mut Hangs) -> Result<()> {
    for node in sandbox.list("nodes").await? {
        let metadata = &node["metadata"];
        let (Some(name), Some(order)) = (
            metadata["name"].as_str(),
            metadata["annotations"][ORDER].as_str(),
        ) else {
            continue;
        };
        let taken = json!({"metadata": {"annotations": {ORDER: null}}});
        sandbox.patch("node", name, taken).await?;
        match sandbox.machine(name).and_then(|it| obey(&it, order, hangs)) {
            Ok(()) => narrator.say(name, &format!("{ORDER}={order}")),
            Err(error) => eprintln!("{name}: {error:#}"),
        }
    }
    Ok(())
}

fn obey(machine: &Machine, order: &str, hangs: &mut Hangs) -> Result<()> {
    match order {
        "unready" => machine.set_condition("Ready", "False"),
        "hang" => {
            hangs.insert(machine.id(), machine.boots());
            machine.hang();
        }
        "unplug" => machine.partition(),
        "mend" => {
            machine.clear_condition("Ready");
            machine.heal();
            // A fenced machine stays off: its power is the operator's business.
            if hangs.remove(&machine.id()) == Some(machine.boots()) && machine.is_on() {
                machine.power(PowerAction::Reset);
            }
        }
        _ => bail!("{ORDER}={order} is none of unready, hang, unplug and mend"),
    }
    Ok(())
}
