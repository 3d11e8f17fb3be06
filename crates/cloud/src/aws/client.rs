//! One call to a Query API: its signature, the rate limit, and what a refusal means.

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use parking_lot::Mutex;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::credentials::Source;
use super::error::error;
use super::wire;
use crate::http::{Answer, Failure, Http, Lane, Operation, Reply, Trust, scrub};
use crate::throttle::{Allowance, Throttle};
use crate::{ErrorKind, Result};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

pub(super) type Params<'a> = &'a [(&'a str, &'a str)];

/// One service in one region, which is also what a rate limit applies to.
pub(super) struct Service {
    name: &'static str,
    version: &'static str,
    region: String,
    pub url: String,
    http: Http,
    credentials: Arc<Source>,
    signed_with: Mutex<Option<Credentials>>,
    throttle: Throttle,
}

impl Service {
    pub fn new(
        name: &'static str,
        version: &'static str,
        region: &str,
        endpoint: Option<&Url>,
        credentials: Arc<Source>,
    ) -> Result<Self> {
        let base = endpoint.cloned().or_else(|| public_endpoint(name, region));
        let base = base.ok_or_else(|| {
            let cause = format!("\"{region}\" is not a region such as eu-central-1");
            error(ErrorKind::Credentials, &cause)
        })?;
        Ok(Self {
            name,
            version,
            region: region.into(),
            url: format!("{}/", base.as_str().trim_end_matches('/')),
            http: Http::new(base, Trust::System),
            credentials,
            signed_with: Mutex::default(),
            throttle: Throttle::default(),
        })
    }

    /// A call whose reply says only that it was accepted.
    pub async fn send(&self, action: &str, subject: &str, params: Params<'_>) -> Result<()> {
        let wire::Accepted {} = self.call(action, subject, params).await?;
        Ok(())
    }

    /// `subject` names, in errors, what the call is about.
    pub async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        subject: &str,
        params: Params<'_>,
    ) -> Answer<T> {
        let keys = self.credentials.get().await?;
        *self.signed_with.lock() = Some(keys.clone());
        let operation = Operation::new(format!("AWS: {action} for {subject}"), &secrets(&keys));
        let operation = operation.in_lane(match action {
            "GetConsoleOutput" => Lane::Log,
            _ if action.starts_with("Describe") => Lane::Read,
            _ => Lane::Change,
        });
        let why = "the account's API rate limit is spent";
        self.throttle.admit(&operation, why)?;

        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", self.version)])
            .extend_pairs(params)
            .finish();
        let headers = self.signature(&keys, &body).map_err(|cause| {
            operation.error(ErrorKind::Credentials, &format!("cannot sign: {cause}"))
        })?;
        let prepare = |request: RequestBuilder| {
            let request = request.header(CONTENT_TYPE, FORM).body(body);
            let add = |request: RequestBuilder, (name, value)| request.header(name, value);
            headers.into_iter().fold(request, add)
        };
        let reply = self.http.send(&operation, Method::POST, "", None, prepare);
        let answer = reply.await?.success_or(|it| refusal(&operation, it));
        let answer = self.throttle.note(&operation, answer, Allowance::Untold);
        if matches!(&answer, Err(it) if it.error.kind == ErrorKind::Credentials) {
            self.credentials.forget().await;
        }
        let reply = answer?;
        let unreadable = |cause| operation.error(ErrorKind::Unknown, &reply.unreadable(cause));
        Ok(wire::read(&reply.body, action).map_err(unreadable)?)
    }

    /// Makes text from a successful reply fit to show.
    pub fn scrub(&self, text: &str) -> String {
        let keys = self.signed_with.lock();
        scrub(text, &keys.as_ref().map(secrets).unwrap_or_default())
    }

    /// The headers that sign a request with this body.
    fn signature(
        &self,
        keys: &Credentials,
        body: &str,
    ) -> std::result::Result<Vec<(String, String)>, Box<dyn std::error::Error>> {
        let identity = keys.clone().into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = [(CONTENT_TYPE.as_str(), FORM)].into_iter();
        let body = SignableBody::Bytes(body.as_bytes());
        let request = SignableRequest::new("POST", self.url.as_str(), headers, body)?;
        let (instructions, _) = sign(request, &params.into())?.into_parts();
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        Ok(instructions.headers().map(owned).collect())
    }
}

/// The region comes from a spec, and must not be able to name another host.
fn public_endpoint(service: &str, region: &str) -> Option<Url> {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let domain = match region.split_once('-')?.0 {
        _ if !region.bytes().all(is_plain) => return None,
        "cn" => "amazonaws.com.cn",
        "eusc" => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{service}.{region}.{domain}").parse().ok()
}

fn refusal(operation: &Operation, reply: &Reply) -> Failure {
    let Some(wire::Refusal { code, message }) = wire::refusal(&reply.body) else {
        return reply.unexplained(operation).into();
    };
    let kind = kind_of(reply.status, &code);
    Failure {
        error: operation.error(kind, &format!("{code}: {message}")),
        code: (kind != ErrorKind::Unknown).then_some(code),
    }
}

fn secrets(keys: &Credentials) -> [&str; 3] {
    let token = keys.session_token().unwrap_or_default();
    [keys.secret_access_key(), keys.access_key_id(), token]
}

/// The code decides: EC2 throttles with 503, and Auto Scaling with 400.
fn kind_of(status: StatusCode, code: &str) -> ErrorKind {
    match (status.as_u16(), code) {
        (429, _) | (_, "Throttling" | "ThrottlingException" | "RequestLimitExceeded") => {
            ErrorKind::Throttled
        }
        (401 | 403, _)
        | (_, "AuthFailure" | "ExpiredToken" | "RequestExpired" | "IncompleteSignature")
        | (_, "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException")
        | (_, "Blocked" | "OptInRequired" | "PendingVerification") => ErrorKind::Credentials,
        // Stop or termination protection.
        (_, "OperationNotPermitted") => ErrorKind::Locked,
        (_, "IncorrectInstanceState" | "IncorrectState") => ErrorKind::Conflict,
        (_, "ScalingActivityInProgress" | "ResourceContention" | "ResourceInUse")
        | (503, "Unavailable" | "ServiceUnavailable")
        | (_, "InsufficientInstanceCapacity") => ErrorKind::Unavailable,
        (408, _) => ErrorKind::Unknown,
        (400..=499, _) => ErrorKind::Rejected,
        _ => ErrorKind::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn a_region_picks_its_partition_and_can_name_no_other_host() {
        let host = |region| Some(public_endpoint("ec2", region)?.host_str()?.to_owned());
        assert_eq!(host("eu-west-1").unwrap(), "ec2.eu-west-1.amazonaws.com");
        assert_eq!(
            host("cn-north-1").unwrap(),
            "ec2.cn-north-1.amazonaws.com.cn"
        );
        for bad in ["", "west", "eu-west-1.example/", "eu-west-1@example#"] {
            assert_eq!(host(bad), None, "{bad}");
        }
    }

    #[test]
    fn only_an_overloaded_server_has_surely_not_acted() {
        for (status, code, kind) in [
            (503, "Unavailable", ErrorKind::Unavailable),
            (503, "ServiceUnavailable", ErrorKind::Unavailable),
            (503, "RequestLimitExceeded", ErrorKind::Throttled),
            (500, "InternalError", ErrorKind::Unknown),
        ] {
            assert_eq!(kind_of(status.try_into().unwrap(), code), kind, "{code}");
        }
    }

    #[test]
    fn no_region_leads_out_of_aws() {
        check(mutated(&["eu-west-1", "cn-north-1"]), |region| {
            if let Some(url) = public_endpoint("ec2", &region) {
                let domain = url.as_str().strip_prefix("https://ec2.").unwrap();
                let (_, domain) = domain.split_once('.').unwrap();
                assert!(
                    domain.starts_with("amazonaws.") && url.path() == "/",
                    "{url}"
                );
            }
        });
    }
}
