//! The agents that may be run, and the options that each may be given.
//!
//! An option is left out if it runs or picks a program (`password_script`, `*_path`, `ssh_options`,
//! `runonfail`), changes what is done (`action`, `method`), or lets something other than a cut of
//! power count as off (`missing_as_off`, `network_fencing`, `baremetalsolution`).

use Kind::*;

/// What a value may hold. Agents put many of them into command lines, unquoted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    Number,
    /// One word that means nothing to a shell, and is no option.
    Word,
    /// Any text that names one thing.
    Name,
    /// Any text. It is hidden wherever the agent repeats it.
    Secret,
}

type Options = &'static [(&'static str, Kind)];

pub struct Agent {
    pub names: &'static [&'static str],
    pub required: &'static [&'static str],
    options: &'static [Options],
}

/// Two entries that agree on all of these lead to one machine.
pub const IDENTIFYING: [&str; 9] = [
    "ip",
    "ipport",
    "target",
    "switch",
    "plug",
    "zone",
    "project",
    "resourceGroup",
    "subscriptionId",
];

const TIMERS: Options = &[
    ("login_timeout", Number),
    ("shell_timeout", Number),
    ("power_timeout", Number),
    ("power_wait", Number),
];
const LOGIN: Options = &[("ip", Word), ("ipport", Number), ("password", Secret)];
const SSH: Options = &[
    ("username", Word),
    ("plug", Word),
    ("ssh", Flag),
    ("identity_file", Word),
];

#[rustfmt::skip]
pub const AGENTS: &[Agent] = &[
    Agent {
        names: &["fence_ipmilan", "fence_ipmilanplus", "fence_idrac", "fence_ilo3", "fence_ilo4", "fence_ilo5", "fence_imm"],
        required: &["ip"],
        options: &[LOGIN, &[
            ("username", Name), ("lanplus", Flag), ("cipher", Number), ("auth", Word), ("privlvl", Word),
            ("target", Word), ("ipmitool_timeout", Number),
        ]],
    },
    Agent {
        names: &["fence_vmware_rest", "fence_vmware_soap"],
        required: &["ip", "username", "password", "plug"],
        options: &[LOGIN, &[("username", Name), ("plug", Name), ("ssl", Flag), ("ssl_secure", Flag), ("ssl_insecure", Flag)]],
    },
    Agent {
        names: &["fence_virsh"],
        required: &["ip", "username", "plug"],
        options: &[LOGIN, SSH, &[("use_sudo", Flag)]],
    },
    Agent {
        names: &["fence_apc"],
        required: &["ip", "username", "plug"],
        options: &[LOGIN, SSH, &[("switch", Number)]],
    },
    Agent {
        names: &["fence_apc_snmp", "fence_eaton_snmp"],
        required: &["ip", "plug"],
        options: &[LOGIN, &[
            ("username", Word), ("plug", Word), ("community", Secret), ("snmp_version", Word), ("snmp_sec_level", Word),
            ("snmp_auth_prot", Word), ("snmp_priv_prot", Word), ("snmp_priv_passwd", Secret),
        ]],
    },
    Agent {
        names: &["fence_gce"],
        required: &["plug", "zone", "project"],
        options: &[&[("plug", Word), ("zone", Word), ("project", Word), ("serviceaccount", Word)]],
    },
    Agent {
        names: &["fence_azure_arm"],
        required: &["plug", "resourceGroup", "subscriptionId"],
        options: &[&[
            ("plug", Word), ("resourceGroup", Name), ("subscriptionId", Word), ("tenantId", Word), ("username", Word),
            ("password", Secret), ("msi", Flag), ("cloud", Word),
        ]],
    },
];

impl Agent {
    pub fn options(&self) -> impl Iterator<Item = (&'static str, Kind)> {
        self.options
            .iter()
            .copied()
            .chain([TIMERS])
            .flatten()
            .copied()
    }
}

impl Kind {
    /// The value as the agent is to read it, or else what it must be.
    pub fn spell(self, value: &str) -> Result<String, &'static str> {
        // A block scalar ends in a newline.
        let text = value.trim_end_matches(['\r', '\n']);
        let word = text.trim();
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.:/@".contains(it);
        match self {
            _ if word.is_empty() => Err("must not be empty"),
            // A new line would start another option.
            _ if text.contains(char::is_control) => Err("must be one line of text"),
            Flag => match word.to_ascii_lowercase().as_str() {
                "1" | "true" | "yes" | "on" => Ok("1".into()),
                "0" | "false" | "no" | "off" => Ok("0".into()),
                _ => Err("must be true or false"),
            },
            Number => word
                .parse::<u16>()
                .map(|it| it.to_string())
                .or(Err("must be a whole number")),
            Word if word.chars().all(is_plain) && !word.starts_with('-') => Ok(word.into()),
            Word => Err("may hold only letters, digits and -_.:/@, and may not start with -"),
            Name if word.contains([',', '"']) => Err("must hold no comma and no double quote"),
            Name => Ok(word.into()),
            // The agent trims a value, and then takes one pair of quotes off.
            Secret if word != text || text.starts_with('"') => Ok(format!("\"{text}\"")),
            Secret => Ok(text.into()),
        }
    }
}
