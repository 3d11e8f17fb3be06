//! Tokens and the catalog.

use std::time::Instant;

use axum::Json;
use axum::response::IntoResponse;
use chrono::Utc;
use http::StatusCode;
use serde_json::json;

use super::project::Project;
use super::request::{Reply, Request, refuse};
use crate::control_plane::access::random_token;

pub const USER: &str = "operator";
pub const PROJECT: &str = "5f0c1b7e9d3a4c62b8e1f4a7d2c90e35";

impl Project {
    pub fn log_in(&mut self, request: &Request) -> Reply {
        let keystone = &mut self.keystone;
        let (identity, scope) = (
            &request.body["auth"]["identity"],
            &request.body["auth"]["scope"],
        );
        let known = match identity["methods"][0].as_str() {
            Some("password") => {
                let user = &identity["password"]["user"];
                user["name"] == USER
                    && user["domain"].is_object()
                    && user["password"] == keystone.secret
                    && scope["project"]["id"] == PROJECT
            }
            Some("application_credential") => {
                let expected = json!({"id": USER, "secret": keystone.secret});
                identity["application_credential"] == expected && scope.is_null()
            }
            _ => return refuse(400, "Invalid input for field identity/methods."),
        };
        if !known || keystone.revoked {
            return refuse(401, "The request you have made requires authentication.");
        }
        let token = random_token();
        keystone
            .tokens
            .insert(token.clone(), Instant::now() + keystone.life);
        let services = [
            ("compute", "compute/v2.1"),
            ("image", "image"),
            ("network", "network/"),
            ("orchestration", &format!("heat/v1/{PROJECT}")),
            ("container-infra", "magnum/v1"),
        ];
        let catalog = services.map(|(kind, path)| {
            let endpoint = |interface, region, path| {
                json!({"interface": interface, "region": region, "url": format!("{}/{path}", self.origin)})
            };
            json!({"type": kind, "endpoints": [
                endpoint("public", "RegionTwo", "nowhere"),
                endpoint("admin", "RegionOne", "nowhere"),
                endpoint("public", "RegionOne", path),
            ]})
        });
        let now = Utc::now();
        let body = json!({"token": {"issued_at": now, "expires_at": now + keystone.life, "catalog": catalog}});
        Ok((
            StatusCode::CREATED,
            [("X-Subject-Token", token)],
            Json(body),
        )
            .into_response())
    }
}
