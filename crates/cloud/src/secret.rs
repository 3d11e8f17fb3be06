//! Reading credentials and endpoints from a Secret. No error repeats a value.

use std::collections::BTreeMap;
use std::net::IpAddr;

use reqwest::Url;
use secrecy::SecretString;

use crate::trust::Trust;
use crate::{Error, Result};

/// A Secret's `data`.
pub type SecretData = BTreeMap<String, Vec<u8>>;

/// An optional value. A blank one counts as absent.
pub(crate) fn given<'a>(secret: &'a SecretData, key: &str) -> Option<&'a Vec<u8>> {
    secret.get(key).filter(|it| !it.trim_ascii().is_empty())
}

/// The authorities in the key `ca.crt`, or else the system's.
pub(crate) fn trust(secret: &SecretData) -> Result<Trust> {
    let trust = given(secret, "ca.crt").map_or(Some(Trust::System), |pem| Trust::only(pem));
    trust.ok_or_else(|| invalid("ca.crt", "holds no PEM certificate"))
}

pub(crate) fn required<'a>(secret: &'a SecretData, key: &str) -> Result<&'a str> {
    text(secret, key)?.ok_or_else(|| invalid(key, "is missing or empty"))
}

/// A required value that can travel in an HTTP header.
pub(crate) fn token(secret: &SecretData, key: &str) -> Result<SecretString> {
    let token = required(secret, key)?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid(key, "must be one word of printable ASCII"));
    }
    Ok(token.into())
}

/// A base URL to which credentials may be sent.
pub(crate) fn endpoint(secret: &SecretData, key: &str, default: &str) -> Result<Url> {
    parse_endpoint(text(secret, key)?.unwrap_or(default), key, default)
}

pub(crate) fn parse_endpoint(text: &str, key: &str, example: &str) -> Result<Url> {
    let url = Url::parse(text)
        .map_err(|cause| invalid(key, &format!("is not a URL such as {example}: {cause}")))?;
    fit_for_credentials(url).map_err(|problem| invalid(key, problem))
}

/// The URL, if a password or a token may be sent to it.
pub(crate) fn fit_for_credentials(url: Url) -> std::result::Result<Url, &'static str> {
    if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url)) {
        return Err("must start with https:// (plain http is for loopback only)");
    }
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || url.query().is_some() || url.fragment().is_some() {
        return Err("must not hold a login, query or fragment");
    }
    Ok(url)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Trimmed, because `--from-file` and `echo | base64` both leave a newline behind.
fn text<'a>(secret: &'a SecretData, key: &str) -> Result<Option<&'a str>> {
    let bytes = secret.get(key).map(Vec::as_slice).unwrap_or_default();
    let text = str::from_utf8(bytes).map_err(|_| invalid(key, "is not UTF-8 text"))?;
    Ok(Some(text.trim()).filter(|text| !text.is_empty()))
}

pub(crate) fn invalid(key: &str, problem: &str) -> Error {
    Error::credentials(format!("key \"{key}\" {problem}"))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{assert_tame, check, mutated};
    use secrecy::ExposeSecret;

    use super::*;
    use crate::ErrorKind;

    const DEFAULT: &str = "https://default.example/v1";

    fn secret(key: &str, value: &[u8]) -> SecretData {
        [(key.to_owned(), value.to_vec())].into()
    }

    #[test]
    fn a_required_value_of_any_blank_characters_is_missing() {
        for blank in ["", " \r\n", "\u{a0}"] {
            let secret = secret("endpoint", blank.as_bytes());
            assert!(required(&secret, "endpoint").is_err(), "{blank:?}");
        }
    }

    #[test]
    fn a_token_loses_its_trailing_newline() {
        let token = token(&secret("token", b" abc\r\n"), "token").unwrap();
        assert_eq!(token.expose_secret(), "abc");
    }

    #[test]
    fn an_unusable_token_names_its_key_and_not_its_value() {
        let values: [&[u8]; 4] = [b"", b"\n", b"hush\nhush", b"hush\xff"];
        let secrets = values.map(|value| secret("token", value));
        for secret in secrets.iter().chain([&secret("other", b"hush")]) {
            let error = token(secret, "token").unwrap_err();
            assert_eq!(error.kind, ErrorKind::Credentials);
            assert!(error.message.starts_with("key \"token\""), "{error}");
            assert!(!error.message.contains("hush"), "{error}");
        }
    }

    #[test]
    fn an_endpoint_is_https_or_loopback() {
        let parse = |url: &str| endpoint(&secret("endpoint", url.as_bytes()), "endpoint", DEFAULT);
        assert_eq!(parse("\n").unwrap().as_str(), DEFAULT);
        for good in [
            "https://cloud.example/v1\n",
            "http://127.0.0.9:80/v1",
            "http://[::1]:1",
            "http://localhost:1",
        ] {
            assert!(parse(good).is_ok(), "{good}");
        }
        for bad in [
            "http://cloud.example/v1",
            "http://127.0.0.1.example",
            "http://192.0.2.1",
            "ftp://127.0.0.1",
            "cloud.example",
            "https://me:hush@cloud.example",
            "https://cloud.example/?hush",
        ] {
            let error = parse(bad).unwrap_err();
            assert!(error.message.starts_with("key \"endpoint\""), "{error}");
            assert!(!error.message.contains("hush"), "{error}");
        }
    }

    #[test]
    fn whatever_a_secret_holds_credentials_travel_safely_or_not_at_all() {
        let valid = [
            "https://hush.example/v1",
            "http://127.0.0.1:80/hush",
            "hush\n",
        ];
        check(mutated(&valid), |value| {
            let secret = secret("key", value.as_bytes());
            let token = token(&secret, "key").map(|token| {
                assert!(reqwest::header::HeaderValue::from_str(token.expose_secret()).is_ok());
            });
            let endpoint = endpoint(&secret, "key", DEFAULT).map(|url| {
                assert!(url.scheme() == "https" || is_loopback(&url), "{url}");
                assert!(!url.authority().contains('@') && !url.as_str().contains(['?', '#']));
            });
            for error in [token, endpoint].into_iter().filter_map(Result::err) {
                assert_tame(&error.message);
                assert!(!error.message.contains("hush"), "{error}");
            }
        });
    }
}
