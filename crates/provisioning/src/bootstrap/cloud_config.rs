//! The cloud-init document that joins a machine, and what `kubeadm join` needs in it.

use noderepair_api::{KubeadmBootstrap, TaintEffect, TemplateTaint};
use noderepair_fleet::skew;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::cluster_info::ClusterInfo;
use super::{BootstrapError, Result};

/// On tmpfs, so that the token does not outlive the first boot there.
const CONFIG_PATH: &str = "/run/kubeadm/join.yaml";
const FIRST_MINOR_WITH_V1BETA4: u32 = 31;
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// The Node that a machine is to register.
pub(super) struct Node<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub taints: &'a [TemplateTaint],
}

pub(super) fn render(
    kubeadm: &KubeadmBootstrap,
    cluster: &ClusterInfo,
    node: &Node<'_>,
    token: &SecretString,
    certificate_key: Option<&SecretString>,
) -> Result<SecretString> {
    let mut configuration = join_configuration(kubeadm, cluster, node, token);
    if let Some(key) = certificate_key {
        configuration["controlPlane"] = json!({"certificateKey": key.expose_secret()});
    }
    if !node.taints.is_empty() {
        configuration["nodeRegistration"]["taints"] =
            taints(node.taints, certificate_key.is_some());
    }
    let join = format!("kubeadm join --config {CONFIG_PATH}");
    let commands = &kubeadm.pre_join_commands;
    document(CONFIG_PATH, &configuration, node.version, commands, &join)
}

/// Naming any taint turns off kubeadm's default one for the control plane, so that is named too.
fn taints(wanted: &[TemplateTaint], control_plane: bool) -> Value {
    let default = TemplateTaint {
        key: CONTROL_PLANE.into(),
        value: String::new(),
        effect: TaintEffect::NoSchedule,
    };
    let is_default = |it: &TemplateTaint| it.key == default.key && it.effect == default.effect;
    let added = (control_plane && !wanted.iter().any(is_default)).then_some(&default);
    wanted.iter().chain(added).map(|it| json!(it)).collect()
}

/// Writes `configuration` to `path` for root alone, runs the user's commands, and then `join`.
pub(super) fn document(
    path: &str,
    configuration: &Value,
    version: &str,
    commands: &[String],
    join: &str,
) -> Result<SecretString> {
    let document = yaml(&json!({
        "write_files": [{
            "path": path,
            "owner": "root:root",
            "permissions": "0600",
            "content": yaml(configuration)?,
        }],
        "runcmd": [command_line(version, commands, join)],
    }))?;
    Ok(format!("#cloud-config\n{document}").into())
}

fn join_configuration(
    kubeadm: &KubeadmBootstrap,
    cluster: &ClusterInfo,
    node: &Node<'_>,
    token: &SecretString,
) -> Value {
    let flags = &kubeadm.kubelet_extra_args;
    // It is the machine's own kubeadm that reads this, which may be older than the cluster.
    let (version, kubelet_args) = if skew::minor(node.version) >= Some(FIRST_MINOR_WITH_V1BETA4) {
        let entry = |(name, value)| json!({"name": name, "value": value});
        ("v1beta4", flags.iter().map(entry).collect())
    } else {
        ("v1beta3", json!(flags))
    };
    json!({
        "apiVersion": format!("kubeadm.k8s.io/{version}"),
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": cluster.endpoint,
            "token": token.expose_secret(),
            "caCertHashes": cluster.ca_hashes,
        }},
        "nodeRegistration": {"name": node.name, "kubeletExtraArgs": kubelet_args},
    })
}

/// One entry, because cloud-init carries on after a failed one. The user's commands are arguments,
/// so that none needs quoting or can swallow the next.
fn command_line(version: &str, commands: &[String], join: &str) -> Vec<String> {
    let script = format!(
        r#"export KUBERNETES_VERSION={version}; for step; do sh -ec "$step"; done; {join}"#
    );
    let shell = ["sh", "-ec", &script, "noderepair"].map(String::from);
    [&shell, commands].concat()
}

pub(super) fn yaml(value: &Value) -> Result<String> {
    // Long lines stay whole, to be found by grep on the machine.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|error| BootstrapError::new(format!("cannot render YAML: {error}")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use noderepair_fuzz::{check, samples, text};

    use super::*;

    const TOKEN: &str = "123456.0123456789012345";

    /// The cloud-config and the JoinConfiguration inside it, read back.
    fn rendered(kubeadm: Value, name: &str, minor_version: u32) -> (Value, Value) {
        let cluster = ClusterInfo {
            endpoint: "[2001:db8::1]:6443".into(),
            ca_hashes: vec!["sha256:aa".into(), "sha256:bb".into()],
        };
        let kubeadm = serde_json::from_value(kubeadm).unwrap();
        let version = format!("v1.{minor_version}.0");
        let node = Node {
            name,
            version: &version,
            taints: &[],
        };
        let text = render(&kubeadm, &cluster, &node, &TOKEN.into(), None).unwrap();
        assert!(text.expose_secret().starts_with("#cloud-config\n"));
        let document: Value = serde_saphyr::from_str(text.expose_secret()).unwrap();
        let content = document["write_files"][0]["content"].as_str().unwrap();
        let configuration = serde_saphyr::from_str(content).unwrap();
        (document, configuration)
    }

    /// Runs the command line with `echo` standing in for kubeadm.
    fn run(commands: &[&str]) -> (bool, String) {
        let (document, _) = rendered(json!({ "preJoinCommands": commands }), "a", 34);
        let line: Vec<String> = serde_json::from_value(document["runcmd"][0].clone()).unwrap();
        let bin = tempfile::tempdir().unwrap();
        symlink("/bin/sh", bin.path().join("sh")).unwrap();
        let echo = "kubeadm() { echo \"$@\"; }; ";
        let mut shell = Command::new(&line[0]);
        shell.env("PATH", bin.path()).arg(&line[1]);
        shell.arg(format!("{echo}{}", line[2])).args(&line[3..]);
        let output = shell.output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        (output.status.success(), printed)
    }

    #[test]
    fn the_join_is_pinned_and_only_root_can_read_it() {
        let (document, configuration) = rendered(json!({}), "worker-a", 34);
        assert_eq!(document["write_files"][0]["permissions"], "0600");
        let expected = json!({
            "apiServerEndpoint": "[2001:db8::1]:6443",
            "token": TOKEN,
            "caCertHashes": ["sha256:aa", "sha256:bb"],
        });
        assert_eq!(configuration["discovery"]["bootstrapToken"], expected);
    }

    #[test]
    fn kubelet_flags_take_the_form_of_the_machines_version() {
        let kubeadm = json!({"kubeletExtraArgs": {"max-pods": "50"}});
        for (minor, version, flags) in [
            (30, "v1beta3", json!({"max-pods": "50"})),
            (31, "v1beta4", json!([{"name": "max-pods", "value": "50"}])),
        ] {
            let (_, configuration) = rendered(kubeadm.clone(), "a", minor);
            let api_version = format!("kubeadm.k8s.io/{version}");
            assert_eq!(configuration["apiVersion"], api_version);
            assert_eq!(configuration["nodeRegistration"]["kubeletExtraArgs"], flags);
        }
    }

    #[test]
    fn names_and_commands_stay_text() {
        for text in [
            "no",
            "007",
            "1e3",
            "null",
            "a: b #c",
            " a\n\tb\n\n",
            "'\"\\",
        ] {
            let (document, configuration) = rendered(json!({"preJoinCommands": [text]}), text, 34);
            assert_eq!(configuration["nodeRegistration"]["name"], text);
            assert_eq!(document["runcmd"][0][4], text);
        }
    }

    #[test]
    fn commands_run_in_order_and_then_the_join() {
        let join = format!("join --config {CONFIG_PATH}\n");
        assert_eq!(run(&[]), (true, join.clone()));
        let commands = ["echo \"it's\" # comment", "echo b; exit 0"];
        assert_eq!(run(&commands), (true, format!("it's\nb\n{join}")));
    }

    #[test]
    fn commands_are_told_the_version() {
        assert!(
            run(&["echo $KUBERNETES_VERSION"])
                .1
                .starts_with("v1.34.0\n")
        );
    }

    #[test]
    fn a_control_plane_node_has_kubeadms_taint_once_beside_its_own() {
        let own = json!({"key": "a", "value": "b", "effect": "NoExecute"});
        let both = json!([own, {"key": CONTROL_PLANE, "effect": "NoSchedule"}]);
        let parsed: Vec<TemplateTaint> = serde_json::from_value(both.clone()).unwrap();
        assert_eq!(taints(&parsed[..1], false), json!([own]));
        assert_eq!(taints(&parsed[..1], true), both);
        assert_eq!(taints(&parsed, true), both);
    }

    #[test]
    fn a_failed_command_stops_the_rest_and_the_join() {
        for failing in ["false\necho b", "false && echo b"] {
            assert_eq!(run(&["echo a", failing, "echo c"]), (false, "a\n".into()));
        }
    }

    #[test]
    fn any_name_flag_or_command_is_read_back_as_it_was_given() {
        check(text(), |text| {
            let kubeadm = json!({"preJoinCommands": [text], "kubeletExtraArgs": {"a": text}});
            let (document, configuration) = rendered(kubeadm, &text, 30);
            let expected = json!({"name": text, "kubeletExtraArgs": {"a": text}});
            assert_eq!(configuration["nodeRegistration"], expected);
            let (mut plain, _) = rendered(json!({"preJoinCommands": ["a"]}), "a", 30);
            plain["runcmd"][0][4] = text.into();
            assert_eq!(document["runcmd"], plain["runcmd"]);
        });
    }

    #[test]
    fn any_text_in_a_command_reaches_the_shell_as_it_was_given() {
        for text in samples(text(), 32) {
            let text = text.replace('\0', "");
            let command = format!("printf %s '{}'", text.replace('\'', r"'\''"));
            let expected = format!("{text}join --config {CONFIG_PATH}\n");
            assert_eq!(run(&[&command]), (true, expected));
        }
    }
}
