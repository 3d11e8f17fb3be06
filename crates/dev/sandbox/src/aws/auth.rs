//! Access keys, the sessions that pods trade their tokens for, and Signature Version 4.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat, Utc};
use http::{HeaderMap, StatusCode};
use ring::{digest, hmac};
use serde_json::json;

use super::Aws;
use super::query::{Answer, Form, Refusal, element, fields, refuse};
use crate::control_plane::access::random_token;

#[derive(Clone)]
struct Key {
    id: String,
    secret: String,
    /// Empty for the user's own key.
    token: String,
    expires: DateTime<Utc>,
}

pub struct Keys {
    user: Key,
    user_revoked: bool,
    sessions: Vec<Key>,
    pub sessions_last: Duration,
}

impl Key {
    fn new(token: String, expires: DateTime<Utc>) -> Self {
        Self {
            id: format!("TEST{:016X}", rand::random::<u64>()),
            secret: random_token(),
            token,
            expires,
        }
    }

    fn expiration(&self) -> String {
        self.expires.to_rfc3339_opts(SecondsFormat::Secs, true)
    }
}

impl Keys {
    pub fn new() -> Self {
        Self {
            user: Key::new(String::new(), DateTime::<Utc>::MAX_UTC),
            user_revoked: false,
            sessions: Vec::new(),
            sessions_last: Duration::from_secs(3600),
        }
    }

    pub fn user(&self) -> (String, String) {
        (self.user.id.clone(), self.user.secret.clone())
    }

    pub fn revoke_user(&mut self) {
        self.user_revoked = true;
    }

    fn issue(&mut self) -> Key {
        let key = Key::new(random_token(), Utc::now() + self.sessions_last);
        self.sessions.push(key.clone());
        key
    }

    pub fn assume_role(&mut self, form: &Form) -> Answer {
        if form.get("WebIdentityToken") != Aws::POD_TOKEN {
            return refuse(400, "InvalidIdentityToken", "The token is not valid.");
        }
        let key = self.issue();
        let credentials = fields(&[
            ("AccessKeyId", &key.id),
            ("SecretAccessKey", &key.secret),
            ("SessionToken", &key.token),
            ("Expiration", &key.expiration()),
        ]);
        Ok(element("Credentials", credentials))
    }

    pub fn pod_identity(&mut self, headers: &HeaderMap) -> Response {
        if header(headers, "authorization") != Aws::POD_TOKEN {
            return (StatusCode::BAD_REQUEST, "The token is not valid.").into_response();
        }
        let key = self.issue();
        Json(json!({
            "AccessKeyId": key.id,
            "SecretAccessKey": key.secret,
            "Token": key.token,
            "Expiration": key.expiration(),
        }))
        .into_response()
    }

    pub fn verify(&self, form: &Form, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
        let deny = |code, message: &str| match form.is_for_ec2() {
            true => refuse(401, "AuthFailure", message),
            false => refuse(403, code, message),
        };
        let part = |name: &str| {
            let mut parts = header(headers, "authorization").split([' ', ',']);
            parts.find_map(|it| it.strip_prefix(name)).unwrap_or("")
        };
        let (id, _) = part("Credential=").split_once('/').unwrap_or_default();
        let token = header(headers, "x-amz-security-token");
        let user = (!self.user_revoked).then_some(&self.user);
        let mut keys = self.sessions.iter().chain(user);
        let Some(key) = keys.find(|key| key.id == id && key.token == token) else {
            return deny("InvalidClientTokenId", "The access key is not valid.");
        };
        if key.expires <= Utc::now() {
            return deny("ExpiredToken", "The session has expired.");
        }
        let service = if form.is_for_ec2() {
            "ec2"
        } else {
            "autoscaling"
        };
        let expected = signature(key, service, part("SignedHeaders="), headers, body);
        if part("Signature=") != expected {
            return deny("SignatureDoesNotMatch", "The signature is wrong.");
        }
        Ok(())
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

fn signature(key: &Key, service: &str, signed: &str, headers: &HeaderMap, body: &[u8]) -> String {
    let hash = |bytes: &[u8]| hex::encode(digest::digest(&digest::SHA256, bytes));
    let lines = signed.split(';');
    let lines: String = lines
        .map(|name| format!("{name}:{}\n", header(headers, name)))
        .collect();
    let request = format!("POST\n/\n\n{lines}\n{signed}\n{}", hash(body));
    let time = header(headers, "x-amz-date");
    let day = time.get(..8).unwrap_or_default();
    let scope = [day, Aws::REGION, service, "aws4_request"];
    let text = [
        "AWS4-HMAC-SHA256",
        time,
        &scope.join("/"),
        &hash(request.as_bytes()),
    ]
    .join("\n");
    let mut chained = format!("AWS4{}", key.secret).into_bytes();
    for message in scope.into_iter().chain([text.as_str()]) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &chained);
        chained = hmac::sign(&key, message.as_bytes()).as_ref().to_vec();
    }
    hex::encode(chained)
}
