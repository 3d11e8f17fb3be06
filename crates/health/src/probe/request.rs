//! One probe of one node.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use noderepair_api::EndpointRule;
use noderepair_api::conditions::shorten;
use noderepair_fleet::Outcome;
use reqwest::header::AUTHORIZATION;
use reqwest::{Client, Url};
use tokio::time::{Instant, timeout_at};

use super::trust::Trust;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// ENFILE and EMFILE, which `io::ErrorKind` does not name.
const OUT_OF_FILES: [i32; 2] = [23, 24];

pub(super) async fn probe(rule: &EndpointRule, trust: &Trust, address: IpAddr) -> Outcome {
    let address = SocketAddr::new(address, rule.port);
    let client = match client(trust, address) {
        Ok(client) => client,
        Err(error) => {
            return Outcome::NotMade(format!("cannot set up TLS: {}", root_cause(&error)));
        }
    };
    let deadline = Instant::now() + rule.timeout.to_std().min(LONGEST_TIMEOUT);
    for path in &rule.paths {
        let mut request = match url(trust, address, path) {
            Ok(url) => client.get(url),
            Err(why) => return Outcome::NotMade(why.into()),
        };
        if let Trust::Verified {
            authorization: Some(value),
            ..
        } = trust
        {
            request = request.header(AUTHORIZATION, value.clone());
        }
        // The response is dropped with its body unread.
        let why = match timeout_at(deadline, request.send()).await {
            Ok(Ok(response)) if rule.codes.contains(&response.status().as_u16()) => continue,
            Ok(Ok(response)) => format!("HTTP {}", response.status().as_u16()),
            Ok(Err(error)) if is_out_of_files(&error) => {
                return Outcome::NotMade("the operator has run out of file descriptors".into());
            }
            Ok(Err(error)) => shorten(&root_cause(&error).to_string(), 200),
            Err(_) => format!("no answer within {}", rule.timeout),
        };
        return Outcome::Failed(format!("GET {path}: {why}"));
    }
    Outcome::Passed
}

fn server_name(trust: &Trust) -> Option<&str> {
    match trust {
        Trust::Plain => None,
        Trust::Unverified { server_name } | Trust::Verified { server_name, .. } => {
            server_name.as_deref()
        }
    }
}

/// A client for each probe, so that each one shows that the server still accepts connections.
fn client(trust: &Trust, address: SocketAddr) -> reqwest::Result<Client> {
    // Fails only if a provider is installed already, which serves as well.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is what kube uses"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("noderepair/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .http1_only()
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    if let Some(name) = server_name(trust) {
        builder = builder.resolve(name, address);
    }
    match trust {
        Trust::Plain => builder.tls_certs_only([]),
        Trust::Unverified { .. } => builder.tls_danger_accept_invalid_certs(true),
        Trust::Verified { roots, .. } => builder.tls_certs_only(roots.clone()),
    }
    .build()
}

/// Neither a server name nor a path can lead away from `address`.
fn url(trust: &Trust, address: SocketAddr, path: &str) -> Result<Url, &'static str> {
    if !path.starts_with('/') {
        return Err("a path does not start with /");
    }
    let scheme = match trust {
        Trust::Plain => "http",
        Trust::Unverified { .. } | Trust::Verified { .. } => "https",
    };
    let Some(name) = server_name(trust) else {
        return Url::parse(&format!("{scheme}://{address}{path}"))
            .map_err(|_| "a path is not valid in a URL");
    };
    // A name that reads as an IP address would be dialled in place of the node.
    Url::parse(&format!("{scheme}://{name}:{}{path}", address.port()))
        .ok()
        .filter(|url| url.domain() == Some(name))
        .ok_or("the server name is not a lower-case DNS name")
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn is_out_of_files(error: &reqwest::Error) -> bool {
    root_cause(error)
        .downcast_ref()
        .and_then(io::Error::raw_os_error)
        .is_some_and(|code| OUT_OF_FILES.contains(&code))
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn an_ipv6_address_is_bracketed() {
        let address = SocketAddr::new("::1".parse().unwrap(), 81);
        let url = url(&Trust::Plain, address, "/livez?verbose").unwrap();
        assert_eq!(url.as_str(), "http://[::1]:81/livez?verbose");
    }

    #[test]
    fn no_name_or_path_leads_to_another_host() {
        let address = "127.0.0.1:81".parse().unwrap();
        assert!(url(&Trust::Plain, address, "@127.0.0.2/").is_err());
        for name in ["127.0.0.2", "0x7f.2", "[::1]", "a@127.0.0.2", "a:82/"] {
            let trust = Trust::Unverified {
                server_name: Some(name.into()),
            };
            assert!(url(&trust, address, "/").is_err(), "{name}");
        }
    }

    #[test]
    fn any_name_and_path_lead_to_the_nodes_own_port_or_nowhere() {
        let address = "127.0.0.1:81".parse().unwrap();
        check(
            (mutated(&["a.example"]), mutated(&["/livez?verbose"])),
            |(name, path)| {
                if let Ok(url) = url(&Trust::Plain, address, &path) {
                    assert_eq!(url.authority(), "127.0.0.1:81");
                }
                let server_name = Some(name.clone());
                if let Ok(url) = url(&Trust::Unverified { server_name }, address, &path) {
                    assert_eq!(url.authority(), format!("{name}:81"));
                    assert!(url.domain().is_some());
                }
            },
        );
    }
}
