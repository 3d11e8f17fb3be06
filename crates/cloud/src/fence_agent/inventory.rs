//! The Secret's list of agents. No error repeats a value or an unknown key.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::allowed::{AGENTS, Agent, IDENTIFYING, Kind};
use crate::inventory::{self, Checked};

pub struct Entry {
    pub agent: &'static str,
    /// One `key=value` line for each option.
    pub input: SecretString,
    pub secrets: Vec<SecretString>,
    identity: Vec<Option<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Fields {
    agent: Option<String>,
    options: BTreeMap<String, String>,
}

pub fn parse(bytes: &[u8]) -> Checked<BTreeMap<String, Entry>> {
    inventory::parse(bytes, entry, conflict)
}

fn entry(own: &Fields, defaults: &Fields) -> Checked<Entry> {
    let name = own.agent.as_ref().or(defaults.agent.as_ref());
    let (name, agent) = find(name.ok_or("agent is missing, here and in defaults")?)?;
    // The defaults' password is for the defaults' agent.
    let is_inherited = defaults
        .agent
        .as_deref()
        .is_none_or(|it| find(it).is_ok_and(|(other, _)| other == name));
    let mut options = BTreeMap::new();
    for fields in [defaults, own].into_iter().skip(usize::from(!is_inherited)) {
        options.extend(checked(agent, &fields.options).map_err(|why| format!("{name}: {why}"))?);
    }
    // Agents take a flag for true if it is given at all, and read only this one by its value.
    options.retain(|key, (kind, value)| {
        *kind != Kind::Flag || value.expose_secret() == "1" || *key == "lanplus"
    });
    if let Some(key) = agent.required.iter().find(|it| !options.contains_key(*it)) {
        return Err(format!("{name}: the option {key} is missing"));
    }
    let value = |key| {
        options
            .get(key)
            .map(|(_, value)| value.expose_secret().to_lowercase())
    };
    let lines = options
        .iter()
        .map(|(key, (_, value))| format!("{key}={}\n", value.expose_secret()));
    let secrets = options
        .values()
        .filter(|(kind, _)| *kind == Kind::Secret)
        .map(|(_, it)| it.expose_secret());
    Ok(Entry {
        agent: name,
        input: lines.collect::<String>().into(),
        secrets: secrets
            .flat_map(|it| [it, it.trim_matches('"').trim()])
            .map(Into::into)
            .collect(),
        identity: IDENTIFYING.map(value).into(),
    })
}

fn find(name: &str) -> Checked<(&'static str, &'static Agent)> {
    let all = || {
        AGENTS
            .iter()
            .flat_map(|agent| agent.names.iter().map(move |it| (*it, agent)))
    };
    let found = all().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| {
        format!(
            "agent must be one of {}",
            Vec::from_iter(all().map(|it| it.0)).join(", ")
        )
    })
}

fn checked(
    agent: &Agent,
    given: &BTreeMap<String, String>,
) -> Checked<BTreeMap<&'static str, (Kind, SecretString)>> {
    let mut options = BTreeMap::new();
    for (key, value) in given {
        let known = agent
            .options()
            .find(|(known, _)| known.eq_ignore_ascii_case(&key.replace('-', "_")));
        let (key, kind) = known.ok_or_else(|| {
            let allowed = Vec::from_iter(agent.options().map(|it| it.0)).join(", ");
            format!("an option is not allowed; those that are, are {allowed}")
        })?;
        let value = kind.spell(value).map_err(|rule| format!("{key} {rule}"))?;
        if options.insert(key, (kind, value.into())).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    Ok(options)
}

/// An entry that names no port may mean the other's.
fn conflict(one: &Entry, other: &Entry) -> Option<&'static str> {
    let mut pairs = IDENTIFYING
        .iter()
        .zip(one.identity.iter().zip(&other.identity));
    let is_same = pairs.all(|(key, (one, other))| {
        one == other || (*key == "ipport" && (one.is_none() || other.is_none()))
    });
    is_same.then_some("may lead to the same machine; give each its own ip, ipport or plug")
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};

    use super::*;

    const DEFAULTS: &str = "defaults: {agent: fence_ipmilan, options: {username: admin, password: hush, lanplus: true}}\nnodes:\n";

    fn input(fields: &str) -> Checked<String> {
        let entries = parse(
            format!("\u{feff}{DEFAULTS}  a: {fields}\n---\n")
                .replace('\n', "\r\n")
                .as_bytes(),
        )?;
        Ok(entries["a"].input.expose_secret().replace('\n', ";"))
    }

    #[test]
    fn options_become_lines_over_the_defaults() {
        for (fields, expected) in [
            (
                "{options: {ip: 192.0.2.1}}",
                "ip=192.0.2.1;lanplus=1;password=hush;username=admin;",
            ),
            (
                "{agent: FENCE_IPMILAN, options: {IP: x, Password: 0123, power-timeout: 5, lanplus: No}}",
                "ip=x;lanplus=0;password=0123;power_timeout=5;username=admin;",
            ),
            (
                r#"{options: {ip: x, password: ' a"; b '}}"#,
                r#"ip=x;lanplus=1;password=" a"; b ";username=admin;"#,
            ),
            (
                r#"{options: {ip: x, password: '"a"'}}"#,
                r#"ip=x;lanplus=1;password=""a"";username=admin;"#,
            ),
            (
                "{agent: fence_apc_snmp, options: {ip: x, plug: 3}}",
                "ip=x;plug=3;",
            ),
            (
                "{agent: fence_virsh, options: {ip: x, username: u, plug: a, use_sudo: false}}",
                "ip=x;plug=a;username=u;",
            ),
        ] {
            assert_eq!(input(fields).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn nothing_can_run_a_command_or_pass_for_off() {
        let virsh = |options: &str| {
            format!("{{agent: fence_virsh, options: {{ip: x, username: u, {options}}}}}")
        };
        for (fields, expected) in [
            (
                "{agent: /bin/hush, options: {ip: x}}",
                "agent must be one of",
            ),
            ("{agent: fence_dummy}", "agent must be one of"),
            (
                "{options: {ip: x, password_script: hush}}",
                "is not allowed",
            ),
            ("{options: {ip: x, ipmitool_path: /hush}}", "is not allowed"),
            ("{options: {ip: x, action: reboot}}", "is not allowed"),
            ("{options: {ip: x, hush: 1}}", "is not allowed"),
            ("{options: {ip: x exec hush}}", "ip may hold only"),
            ("{options: {ip: -hush}}", "ip may hold only"),
            ("{options: {ip: x, cipher: 3 hush}}", "whole number"),
            (
                r#"{options: {ip: x, password: "hush\raction=off"}}"#,
                "one line",
            ),
            ("{options: {ip: x, lanplus: hush}}", "true or false"),
            ("{options: {ip: ''}}", "must not be empty"),
            ("{options: {ip: }}", "an empty value"),
            ("{options: {ip: x, IP: y}}", "given twice"),
            ("{ip: x}", "those known here are agent, options"),
            ("{}", "the option ip is missing"),
            (&virsh("plug: a, missing_as_off: 1"), "is not allowed"),
            (&virsh("plug: a, ssh_options: hush"), "is not allowed"),
            (&virsh("plug: 'a;hush'"), "plug may hold only"),
            (&virsh("plug: 'a,hush'"), "plug may hold only"),
            (
                "{agent: fence_vmware_rest, options: {plug: 'a,hush'}}",
                "no comma",
            ),
            (
                "{options: {ip: x}}\n  b: {options: {ip: X, ipport: 623}}",
                "the same machine",
            ),
        ] {
            let error = input(fields).expect_err(fields);
            assert!(
                error.contains(expected) && !error.contains("hush"),
                "{fields}: {error}"
            );
        }
    }

    #[test]
    fn a_damaged_list_gives_only_allowed_lines_or_is_refused_without_being_quoted() {
        let valid = format!("{DEFAULTS}  a: {{options: {{ip: x, cipher: 3}}}}\n");
        check(mutated(&[valid]), |text| match parse(text.as_bytes()) {
            Ok(entries) => entries.values().for_each(|entry| {
                let (_, agent) = find(entry.agent).unwrap();
                for line in entry.input.expose_secret().split_terminator(['\n', '\r']) {
                    assert!(
                        agent
                            .options()
                            .any(|(key, _)| line.starts_with(&format!("{key}="))),
                        "{line}"
                    );
                }
            }),
            Err(problem) => {
                assert_tame(&problem);
                assert!(!problem.contains("hush"), "{problem}");
            }
        });
    }
}
