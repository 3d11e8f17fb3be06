//! What a caller may conclude from each way of failing.

use noderepair_cloud::ErrorKind::*;
use noderepair_cloud::{Connection, PowerAction};
use serde_json::{Value, json};

use crate::script::*;

#[tokio::test]
async fn a_failure_is_sorted_by_what_it_proves_and_never_retried() {
    let oversized = json!({
        "action": {"id": 1, "command": "reset_server", "status": "running"},
        "padding": "x".repeat(5 << 20),
    });
    let redirect = with_header(reply(307, ""), "location", "/v1/elsewhere");
    for (answer, kind) in [
        (refusal(401, "unauthorized"), Credentials),
        (refusal(403, "token_readonly"), Credentials),
        (refusal(423, "locked"), Unavailable),
        (refusal(503, "maintenance"), Unavailable),
        (refusal(412, "resource_unavailable"), Unavailable),
        (refusal(423, "protected"), Locked),
        (refusal(404, "not_found"), Rejected),
        (refusal(429, "rate_limit_exceeded"), Throttled),
        (reply(429, "slow down"), Throttled),
        (refusal(422, "service_error"), Unknown),
        (refusal(504, "timeout"), Unknown),
        (refusal(500, "something_new"), Unknown),
        (reply(502, "<html>"), Unknown),
        (reply(200, "<html>"), Unknown),
        (reply(201, oversized), Unknown),
        (redirect, Unknown),
    ] {
        let script = Script::start([answer]).await;
        let provider = script.provider();
        let error = provider.power("hcloud://1", PowerAction::Reset).await;
        let error = error.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        assert!(error.message.starts_with("Hetzner: reset server 1: "));
        assert_eq!(script.calls().len(), 1, "{error}");
    }
}

#[tokio::test]
async fn an_echoed_token_stays_out_of_the_error() {
    let message = format!("bad token {TOKEN}\n{}", "x".repeat(9000));
    let body = json!({"error": {"code": "unauthorized", "message": message}});
    let script = Script::start([reply(401, body)]).await;
    let error = script.provider().check().await.unwrap_err();
    assert!(error.message.contains("bad token [redacted] x"), "{error}");
    assert!(error.message.len() < 400, "{error}");
}

#[tokio::test]
async fn a_wrong_base_path_is_blamed_on_the_endpoint() {
    let script = Script::start([refusal(404, "not_found")]).await;
    let error = script.provider().check().await.unwrap_err();
    assert_eq!(error.kind, Credentials);
    assert!(error.message.contains("\"endpoint\""), "{error}");
}

#[tokio::test]
async fn a_spent_allowance_stops_calls_from_every_spec_on_the_connection() {
    let nearly_spent = with_header(page(&[], None), "ratelimit-remaining", "3");
    for (answer, succeeds) in [
        (refusal(429, "rate_limit_exceeded"), false),
        (nearly_spent, true),
    ] {
        let script = Script::start([answer]).await;
        let specs = [Value::Null, json!({"type": "cx33", "image": 1})].map(spec);
        let connection = Connection::new(&specs[0], &script.secret, &Default::default()).unwrap();
        let [first, second] = specs.map(|spec| connection.provider(&spec).unwrap());

        assert_eq!(first.check().await.is_ok(), succeeds);
        let error = second.check().await.unwrap_err();
        assert_eq!(error.kind, Throttled);
        assert!(error.retry_after.is_some());
        assert_eq!(script.calls().len(), 1);
    }
}

#[tokio::test]
async fn an_ample_allowance_stops_nothing() {
    let ample = || with_header(page(&[], None), "ratelimit-remaining", "37");
    let script = Script::start([ample(), ample()]).await;
    let provider = script.provider();
    assert_eq!(provider.check().await, Ok(()));
    assert_eq!(provider.check().await, Ok(()));
}
