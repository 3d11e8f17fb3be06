//! Joining a k3s cluster, as an agent or as a server.

use noderepair_api::{K3sBootstrap, Role, TemplateTaint};
use secrecy::SecretString;
use serde_json::{Map, Value};

use super::stored::Stored;
use super::token::is_token_text;
use super::{BootstrapError, Result, cloud_config, cluster_info};

const CONFIG_PATH: &str = "/etc/rancher/k3s/config.yaml";
const INSTALLER: &str = "https://get.k3s.io";
const FIELD: &str = "template.bootstrap.k3s";
/// These would start a cluster, send the token elsewhere or rename the Node. `s` and `t` are short
/// for `server` and `token`.
const RESERVED: [&str; 10] = [
    "cluster-init",
    "cluster-reset",
    "cluster-reset-restore-path",
    "server",
    "s",
    "token",
    "t",
    "token-file",
    "node-name",
    "with-node-id",
];

/// All that a machine needs but its name.
pub(super) struct Installation<'a> {
    config: Map<String, Value>,
    commands: &'a [String],
    role: Role,
    version: String,
}

impl<'a> Installation<'a> {
    pub fn new(
        k3s: &'a K3sBootstrap,
        role: Role,
        taints: &[TemplateTaint],
        stored: &Stored,
        version: String,
    ) -> Result<Self> {
        if !version.contains("+k3s") {
            return Err(BootstrapError::new(format!(
                "{version} names no k3s release; set template.version to one, such as {version}+k3s1"
            )));
        }
        let (url, token) = (stored.text("url")?.trim(), stored.text("token")?.trim());
        if cluster_info::endpoint(url).is_none() {
            return Err(stored.flaw("url", "is not of the form https://host:port"));
        }
        if role == Role::ControlPlane && joins_only_agents(token) {
            let problem = "is a bootstrap or agent token, which joins agents only; servers need \
                           the one in /var/lib/rancher/k3s/server/token";
            return Err(stored.flaw("token", problem));
        }
        let mut config = extra_config(k3s.config.as_deref().unwrap_or_default())?;
        add_taints(&mut config, taints);
        config.insert("server".into(), url.into());
        config.insert("token".into(), token.into());
        Ok(Self {
            config,
            commands: &k3s.pre_join_commands,
            role,
            version,
        })
    }

    pub fn render(mut self, node_name: &str) -> Result<SecretString> {
        self.config.insert("node-name".into(), node_name.into());
        let command = match self.role {
            Role::Worker => "agent",
            Role::ControlPlane => "server",
        };
        // Not piped, so that a download that breaks off runs nothing.
        let join = format!(
            "curl -fsSL --retry 5 -o /run/k3s-install.sh {INSTALLER}; \
             INSTALL_K3S_VERSION={} sh /run/k3s-install.sh {command}",
            self.version
        );
        let config = self.config.into();
        cloud_config::document(CONFIG_PATH, &config, &self.version, self.commands, &join)
    }
}

/// Whether a server of this configuration runs an etcd member.
pub(super) fn runs_etcd(k3s: &K3sBootstrap) -> bool {
    let config = extra_config(k3s.config.as_deref().unwrap_or_default()).unwrap_or_default();
    config.get("disable-etcd") != Some(&Value::Bool(true))
        && !config.contains_key("datastore-endpoint")
}

/// Keeps the taints that the user's own config names, as one or as a list.
fn add_taints(config: &mut Map<String, Value>, taints: &[TemplateTaint]) {
    if taints.is_empty() {
        return;
    }
    let mut all = match config.remove("node-taint") {
        Some(Value::Array(list)) => list,
        None | Some(Value::Null) => Vec::new(),
        Some(one) => vec![one],
    };
    for TemplateTaint { key, value, effect } in taints {
        let equals = if value.is_empty() { "" } else { "=" };
        let taint = format!("{key}{equals}{value}:{effect:?}").into();
        if !all.contains(&taint) {
            all.push(taint);
        }
    }
    config.insert("node-taint".into(), all.into());
}

fn extra_config(text: &str) -> Result<Map<String, Value>> {
    let unreadable =
        |why| BootstrapError::new(format!("{FIELD}.config is not a YAML mapping: {why}"));
    let config = noderepair_api::yaml::document(text.as_bytes()).map_err(unreadable)?;
    let config: Map<String, Value> = config.unwrap_or_default();
    // k3s turns each key into a flag, and reads a trailing plus as "append".
    let mut flags = config
        .keys()
        .filter_map(|key| key.trim_start_matches('-').split(['+', '=']).next());
    match flags.find(|flag| RESERVED.contains(flag)) {
        Some(flag) => Err(BootstrapError::new(format!(
            "{FIELD}.config must not set {flag}: a new machine always joins, under its own \
             name, by the url and token in secretRef"
        ))),
        None => Ok(config),
    }
}

/// A token is its credentials, or `K10{CA hash}::{credentials}`.
fn joins_only_agents(token: &str) -> bool {
    let full = token.strip_prefix("K10").and_then(|it| it.split_once("::"));
    let credentials = full.map_or(token, |(_, credentials)| credentials);
    let is_part = |part: &str, length| part.len() == length && is_token_text(part);
    let parts = credentials.split_once('.');
    parts.is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
        || (full.is_some() && credentials.starts_with("node:"))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated, text};
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;

    const URL: &str = "https://k3s.example:6443";

    /// The config file and the script.
    fn rendered(role: Role, token: &str, config: &str) -> Result<(Value, String), String> {
        let k3s = json!({"secretRef": {"name": "k3s"}, "config": config});
        let k3s = serde_json::from_value(k3s).unwrap();
        let stored = Stored::of(&[("url", URL), ("token", token)]);
        let installation = Installation::new(&k3s, role, &[], &stored, "v1.34.3+k3s1".into());
        let text = installation
            .map_err(|it| it.message)?
            .render("cp-a")
            .unwrap();
        let document: Value = serde_saphyr::from_str(text.expose_secret()).unwrap();
        let config = document["write_files"][0]["content"].as_str().unwrap();
        let script = document["runcmd"][0][2].as_str().unwrap();
        Ok((serde_saphyr::from_str(config).unwrap(), script.into()))
    }

    #[test]
    fn servers_and_agents_join_with_the_users_settings() {
        for (role, command) in [(Role::ControlPlane, " server"), (Role::Worker, " agent")] {
            let (config, script) = rendered(role, "secret\n", "disable: [traefik]").unwrap();
            let expected = json!({
                "server": URL, "token": "secret", "node-name": "cp-a", "disable": ["traefik"],
            });
            assert_eq!(config, expected);
            assert!(script.ends_with(command) && script.contains("=v1.34.3+k3s1 "));
        }
    }

    #[test]
    fn no_setting_starts_a_cluster_or_redirects_the_token() {
        for config in [
            "{cluster-init: true}",
            "'cluster-init+': true",
            "server: https://a",
            "s: a",
        ] {
            let problem = rendered(Role::ControlPlane, "secret", config).unwrap_err();
            assert!(problem.contains("must not set"), "{problem}");
        }
        let problem = rendered(Role::Worker, "secret", "[a").unwrap_err();
        assert!(problem.contains("not a YAML mapping"));
    }

    #[test]
    fn a_server_refuses_a_token_that_joins_only_agents() {
        for token in [
            "abcdef.0123456789abcdef",
            "K10aa::abcdef.0123456789abcdef",
            "K10aa::node:b",
        ] {
            let problem = rendered(Role::ControlPlane, token, "").unwrap_err();
            assert!(problem.contains("agents only") && !problem.contains(token));
            assert!(rendered(Role::Worker, token, "").is_ok());
        }
        assert!(rendered(Role::ControlPlane, "K10aa::server:b", "").is_ok());
    }

    #[test]
    fn a_version_that_is_no_k3s_release_is_refused() {
        let k3s = serde_json::from_value(json!({"secretRef": {"name": "k3s"}})).unwrap();
        let stored = Stored::of(&[("url", URL), ("token", "secret")]);
        let refusal = Installation::new(&k3s, Role::Worker, &[], &stored, "v1.34.3".into());
        assert!(
            refusal
                .err()
                .unwrap()
                .message
                .contains("set template.version")
        );
    }

    #[test]
    fn the_templates_taints_join_those_of_the_config() {
        let taints = json!([{"key": "a", "effect": "NoSchedule"}, {"key": "b", "value": "c", "effect": "NoExecute"}]);
        let taints: Vec<TemplateTaint> = serde_json::from_value(taints).unwrap();
        for own in [
            "node-taint: 'x:NoSchedule'",
            "node-taint: ['x:NoSchedule', 'a:NoSchedule']",
        ] {
            let mut config = extra_config(own).unwrap();
            add_taints(&mut config, &taints);
            assert_eq!(
                config["node-taint"],
                json!(["x:NoSchedule", "a:NoSchedule", "b=c:NoExecute"])
            );
        }
    }

    #[test]
    fn no_config_or_token_changes_where_and_as_whom_a_machine_joins() {
        let valid = [
            "disable: [traefik]\npassword: hush\n",
            "{server: x}",
            "<<: {token: x}",
        ];
        check((mutated(&valid), text()), |(config, token)| {
            let token = format!("K10{token}t");
            match rendered(Role::ControlPlane, &token, &config) {
                Ok((config, script)) => {
                    assert_eq!([&config["server"], &config["token"]], [URL, &token]);
                    assert_eq!(config["node-name"], "cp-a");
                    assert_eq!(script, rendered(Role::ControlPlane, "t", "").unwrap().1);
                }
                Err(problem) => assert!(!problem.contains("hush") && !problem.contains("K10")),
            }
        });
    }
}
