//! The Secret's list of BMCs. No error repeats a value, since any of them may be a misplaced password.

use std::collections::BTreeMap;

use reqwest::Url;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};

use crate::http::Trust;
use crate::inventory::{self, Checked};
use crate::secret;

/// One node's BMC, and which of its systems is the node's.
pub struct Entry {
    /// Scheme, host and port.
    pub origin: Url,
    pub username: String,
    pub password: SecretString,
    pub trust: Trust,
    pub system: Option<String>,
    /// As [`canonical_uuid`] spells it.
    pub uuid: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Fields {
    #[serde(default, deserialize_with = "given")]
    address: Option<String>,
    #[serde(default, deserialize_with = "given")]
    username: Option<String>,
    #[serde(default, deserialize_with = "given")]
    password: Option<String>,
    #[serde(default, deserialize_with = "given")]
    ca: Option<String>,
    insecure_skip_verify: Option<bool>,
    #[serde(default, deserialize_with = "given")]
    system: Option<String>,
    #[serde(default, deserialize_with = "given")]
    uuid: Option<String>,
}

/// Refuses an empty value, as from an unset template variable, which would switch a guard off.
fn given<'de, D: Deserializer<'de>>(value: D) -> std::result::Result<Option<String>, D::Error> {
    String::deserialize(value).map(Some)
}

/// The entries by node name.
pub fn parse(bytes: &[u8]) -> Checked<BTreeMap<String, Entry>> {
    inventory::parse(bytes, entry, conflict)
}

fn entry(own: &Fields, defaults: &Fields) -> Checked<Entry> {
    let field =
        |pick: fn(&Fields) -> &Option<String>| pick(own).as_deref().or(pick(defaults).as_deref());
    let required = |name: &str, value: Option<&str>| {
        let value = value.filter(|value| !value.is_empty()).map(str::to_owned);
        value.ok_or(format!("{name} is missing, here and in defaults"))
    };
    let (origin, in_address) = address(&required("address", field(|it| &it.address))?)?;
    let system = match (in_address, &own.system) {
        (Some(one), Some(other)) if one != other.trim() => {
            return Err("address and system name different systems".into());
        }
        (Some(system), _) => Some(system),
        (None, _) => field(|it| &it.system).map(|system| system.trim().into()),
    };
    if system.as_deref().is_some_and(|system| !is_segment(system)) {
        return Err("system must be a system's Id, such as 1 or System.Embedded.1".into());
    }
    let uuid = field(|it| &it.uuid)
        .map(|uuid| canonical_uuid(uuid).ok_or("uuid must have 32 hexadecimal digits"));
    let username = required("username", field(|it| &it.username))?;
    if username.contains(':') {
        return Err("username must not hold a colon".into());
    }
    let password = required("password", field(|it| &it.password))?;
    Ok(Entry {
        origin,
        username: username.trim().into(),
        // A block scalar ends in a newline.
        password: password.trim_end_matches(['\r', '\n']).into(),
        trust: trust(own, defaults)?,
        system,
        uuid: uuid.transpose()?,
    })
}

/// The BMC's origin, and the system's Id if the address goes on to name one.
fn address(text: &str) -> Checked<(Url, Option<String>)> {
    let text = text.trim();
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = secret::parse_endpoint(&format!("{scheme}{text}"), "address", "https://bmc.example");
    let mut url = url.map_err(|it| it.message)?;
    let system = match url.path().trim_end_matches('/') {
        "" | "/redfish/v1" | "/redfish/v1/Systems" => None,
        path => match path.strip_prefix("/redfish/v1/Systems/") {
            Some(id) => Some(id.to_owned()),
            None => return Err("address must have no path, or /redfish/v1/Systems/<Id>".into()),
        },
    };
    url.set_path("");
    Ok((url, system))
}

/// What a node says of TLS comes before the defaults, so that its own CA is never skipped.
fn trust(own: &Fields, defaults: &Fields) -> Checked<Trust> {
    let is_silent = own.ca.is_none() && own.insecure_skip_verify.is_none();
    let fields = if is_silent { defaults } else { own };
    if fields.insecure_skip_verify == Some(true) {
        return match fields.ca {
            Some(_) => Err("ca and insecureSkipVerify: true exclude each other".into()),
            None => Ok(Trust::Anyone),
        };
    }
    let Some(pem) = fields.ca.as_ref().or(defaults.ca.as_ref()) else {
        return Ok(Trust::System);
    };
    let problem = "ca holds no PEM certificate; write it as a block, after \"ca: |\"";
    Trust::only(pem.as_bytes()).ok_or_else(|| problem.into())
}

/// Why two entries may lead to one system, so that repairing one node would cut the other's power.
fn conflict(one: &Entry, other: &Entry) -> Option<&'static str> {
    if one.uuid.is_some() && one.uuid == other.uuid {
        return Some("have the same uuid");
    }
    if one.origin != other.origin {
        return None;
    }
    match (&one.system, &other.system) {
        (Some(one), Some(other)) => one
            .eq_ignore_ascii_case(other)
            .then_some("have the same address and system"),
        _ if one.uuid.is_some() && other.uuid.is_some() => None,
        _ => Some("have the same address, so both need a system, or both a uuid"),
    }
}

fn is_segment(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:+~".contains(c);
    text.chars().any(|c| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

/// One spelling for both byte orders of the first three groups, on which firmware and Linux differ.
pub fn canonical_uuid(text: &str) -> Option<String> {
    let digits = text.trim().replace('-', "").to_ascii_lowercase();
    if digits.len() != 32 || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
        return None;
    }
    let swapped = [3, 2, 1, 0, 5, 4, 7, 6].map(|byte| &digits[2 * byte..2 * byte + 2]);
    let swapped = swapped.concat() + &digits[16..];
    Some(digits.min(swapped))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};
    use secrecy::ExposeSecret;

    use super::*;

    const DEFAULTS: &str = "defaults: {username: admin, password: hush}\nnodes:\n";
    const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
    const SWAPPED: &str = "33221100-5544-7766-8899-AABBCCDDEEFF";

    fn nodes(lines: &str) -> Checked<BTreeMap<String, Entry>> {
        parse(format!("{DEFAULTS}{lines}").as_bytes())
    }

    #[test]
    fn a_node_takes_from_the_defaults_what_it_leaves_out() {
        let text = format!(
            "\u{feff}{DEFAULTS}  a: {{address: a.example}}\n  \
             b: {{address: 'https://b.example:8443/redfish/v1/Systems/01/', password: 0123}}\n  \
             c: {{address: c.example, system: 1.10, password: true}}\n"
        );
        let entries = parse(text.replace('\n', "\r\n").as_bytes()).unwrap();
        let read = entries.values().map(|it| {
            (
                it.origin.as_str(),
                it.password.expose_secret(),
                it.system.as_deref(),
            )
        });
        let expected = [
            ("https://a.example/", "hush", None),
            ("https://b.example:8443/", "0123", Some("01")),
            ("https://c.example/", "true", Some("1.10")),
        ];
        assert_eq!(read.collect::<Vec<_>>(), expected);
        assert!(matches!(entries["a"].trust, Trust::System));
    }

    #[test]
    fn the_list_may_be_utf_16_and_end_with_an_empty_document() {
        let text = format!("\u{feff}{DEFAULTS}  a: {{address: a.example}}\n---\n");
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&wide).unwrap()["a"].password.expose_secret(), "hush");
    }

    #[test]
    fn a_node_may_insist_on_verification_that_the_defaults_skip() {
        let text = "defaults: {username: u, password: p, insecureSkipVerify: true}\n\
                    nodes: {a: {address: a.example}, b: {address: b.example, insecureSkipVerify: false}}";
        let entries = parse(text.as_bytes()).unwrap();
        assert!(matches!(entries["a"].trust, Trust::Anyone));
        assert!(matches!(entries["b"].trust, Trust::System));
    }

    #[test]
    fn two_nodes_never_share_a_system() {
        let pair =
            |a: &str, b: &str| nodes(&format!("  a: {{address: {a}}}\n  b: {{address: {b}}}\n"));
        for (a, b) in [
            ("x.example", "'https://X.example:443/'"),
            ("x.example, system: 1", "x.example"),
            (
                "x.example, system: Self",
                "x.example/redfish/v1/Systems/self",
            ),
            ("x.example, system: 1", &format!("x.example, uuid: {UUID}")),
            (
                &format!("x.example, uuid: {UUID}"),
                &format!("y.example, uuid: {SWAPPED}"),
            ),
        ] {
            let error = pair(a, b).err().unwrap();
            assert!(error.starts_with("nodes a and b have the same"), "{error}");
        }
        assert!(pair("x.example, system: 1", "x.example, system: 2").is_ok());
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        for (line, expected) in [
            ("a: {address: x, password: ab,hush}", "line 3, column"),
            (
                "a: {address: x, Password: hush}",
                "those known here are address",
            ),
            ("a: {address: x, password: *hush}", "quote passwords"),
            ("a: {address: x, password: !hush }", "quote it"),
            ("a: {address: x, insecureSkipVerify: hush}", "true or false"),
            ("a: {address: x}\n  a: {address: y}", "given twice"),
            (
                "a: {address: 'http://hush.example'}",
                "must start with https://",
            ),
            ("a: {address: 'https://u:hush@x'}", "must not hold a login"),
            ("a: {address: x/hush}", "must have no path"),
            ("a: {address: x, system: ../hush}", "system must be"),
            ("a: {address: x, uuid: hush}", "32 hexadecimal"),
            ("a: {address: x, ca: hush}", "no PEM certificate"),
            (
                "a: {address: x, ca: hush, insecureSkipVerify: true}",
                "exclude each other",
            ),
            ("a: {address: x, uuid: }", "an empty value"),
            ("a: {system: 1}", "node a: address is missing"),
            ("Xhush: {address: x}", "no Node's name"),
        ] {
            let error = nodes(&format!("  {line}\n")).err().expect(line);
            assert!(
                error.contains(expected) && !error.contains("hush"),
                "{line}: {error}"
            );
        }
    }

    #[test]
    fn a_damaged_list_is_safe_to_use_or_refused_without_being_quoted() {
        let valid = format!(
            "{DEFAULTS}  a: {{address: a.example, uuid: {UUID}}}\n  \
             b: {{address: 'https://b.example/redfish/v1/Systems/1'}}\n"
        );
        check(mutated(&[valid]), |text| match parse(text.as_bytes()) {
            Ok(entries) => entries.values().for_each(|entry| {
                assert_eq!((entry.origin.scheme(), entry.origin.path()), ("https", "/"));
                let system = entry.system.as_deref().unwrap_or("1");
                let url = entry.origin.join(&format!("/Systems/{system}")).unwrap();
                assert_eq!(url.path().strip_prefix("/Systems/"), Some(system));
            }),
            Err(problem) => {
                assert_tame(&problem);
                assert!(!problem.contains("hush"), "{problem}");
            }
        });
    }

    #[test]
    fn a_uuid_has_one_spelling() {
        check(mutated(&[UUID, SWAPPED]), |text| {
            if let Some(uuid) = canonical_uuid(&text) {
                assert_eq!(canonical_uuid(&uuid.to_uppercase()), Some(uuid));
            }
        });
    }
}
