//! Authentication, routing, and each service's way of wording an error.

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, StatusCode, Uri};

use super::query::{Answer, Form, Refusal, element, fields, refuse};
use super::{Aws, ec2, scaling};

pub fn router(aws: Aws) -> Router {
    Router::new()
        .route("/", post(query))
        .route("/v1/credentials", get(pod_identity))
        .with_state(aws)
}

async fn query(State(aws): State<Aws>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form::parse(&body);
    let action = form.get("Action");
    let reads = action.starts_with("Describe") || action.starts_with("Get");
    let method = if reads { Method::GET } else { Method::POST };
    let uri: Uri = format!("/{action}").parse().unwrap_or_default();
    let effect = async { reply(&form, answer(&aws, &form, &headers, &body)) };
    let fault = |status: StatusCode, code: Option<&str>| {
        let refusal = match code {
            Some(code) => refuse(status.as_u16(), code, "injected"),
            None if form.is_for_ec2() => refuse(503, "RequestLimitExceeded", "Slow down."),
            None => refuse(400, "Throttling", "Rate exceeded"),
        };
        reply(&form, refusal)
    };
    aws.0.traffic.answer(&method, &uri, effect, fault).await
}

async fn pod_identity(State(aws): State<Aws>, uri: Uri, headers: HeaderMap) -> Response {
    let effect = async { aws.0.keys.lock().pod_identity(&headers) };
    let fault = |status: StatusCode, _: Option<&str>| status.into_response();
    aws.0
        .traffic
        .answer(&Method::GET, &uri, effect, fault)
        .await
}

fn answer(aws: &Aws, form: &Form, headers: &HeaderMap, body: &[u8]) -> Answer {
    let action = form.get("Action");
    let result = |content| element(&format!("{action}Result"), content);
    if action == "AssumeRoleWithWebIdentity" {
        return aws.0.keys.lock().assume_role(form).map(result);
    }
    aws.0.keys.lock().verify(form, headers, body)?;
    let mut region = aws.0.region.lock();
    region.advance();
    let content = match form.get("Version") {
        _ if form.is_for_ec2() => ec2::answer(&mut region, form)?,
        "2011-01-01" => result(scaling::answer(&mut region, form)?),
        _ => return refuse(400, "InvalidAction", "No such action in this version."),
    };
    region.changes += usize::from(
        !action.starts_with("Describe") && !action.starts_with("Get") && !action.ends_with("Tags"),
    );
    Ok(content)
}

fn reply(form: &Form, answer: Answer) -> Response {
    let (status, root) = match answer {
        Ok(content) => (
            200,
            element(&format!("{}Response", form.get("Action")), content),
        ),
        Err(Refusal(status, code, message)) => {
            let error = element("Error", fields(&[("Code", &code), ("Message", &message)]));
            if form.is_for_ec2() {
                (status, element("Response", element("Errors", error)))
            } else {
                (status, element("ErrorResponse", error))
            }
        }
    };
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let body = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}");
    (status, [(CONTENT_TYPE, "text/xml")], body).into_response()
}
