//! Creating, listing and deleting servers.

use std::collections::BTreeMap;

use noderepair_cloud::{ErrorKind, LaunchRequest, Launcher, Lifecycle, Provider};
use serde_json::{Value, json};

use crate::script::*;

const USER_DATA: &str = "#cloud-config\ntoken: abcdef.0123456789abcdef\n";

fn launcher(provider: &dyn Provider) -> &dyn Launcher {
    match provider.lifecycle() {
        Lifecycle::Direct(launcher) => launcher,
        _ => panic!("Hetzner launches its own machines"),
    }
}

fn labels(launch: &str) -> BTreeMap<String, String> {
    [("launch".into(), launch.into())].into()
}

fn request() -> LaunchRequest {
    LaunchRequest {
        name: "worker-a".into(),
        labels: labels("ours"),
        location: Some("fsn1".into()),
        user_data: USER_DATA.into(),
        replaces: Some("hcloud://7".into()),
    }
}

#[tokio::test]
async fn a_launch_resolves_names_and_sends_every_setting() {
    let named = |list: &str, id: u64, name: &str| {
        let entries = json!([{"id": 99, "name": "other"}, {"id": id, "name": name}]);
        reply(200, json!({ list: entries }))
    };
    let script = Script::start([
        page(&[], None),
        named("networks", 1, "net"),
        named("ssh_keys", 2, "a&b"),
        named("firewalls", 3, "wall"),
        named("placement_groups", 4, "spread"),
        reply(201, json!({"server": server(42, "ours")})),
    ])
    .await;
    let provider = script.provider_of(json!({
        "type": "cx33", "image": "77", "networks": ["net", 5], "sshKeys": ["a&b"],
        "firewalls": ["wall", "6"], "placementGroup": "spread", "publicIPv4": false,
        "labels": {"team": "x", "launch": "overridden"},
    }));

    let machine = launcher(&*provider).launch(&request()).await.unwrap();
    assert_eq!(machine.provider_id, "hcloud://42");
    assert_eq!(script.calls()[2], "GET /v1/ssh_keys?name=a%26b");
    assert_eq!(script.calls()[5], "POST /v1/servers");
    let expected = json!({
        "name": "worker-a", "server_type": "cx33", "image": 77, "location": "fsn1",
        "networks": [1, 5], "ssh_keys": [2], "firewalls": [{"firewall": 3}, {"firewall": 6}],
        "placement_group": 4, "labels": {"team": "x", "launch": "ours"},
        "public_net": {"enable_ipv4": false, "enable_ipv6": true},
        "user_data": USER_DATA, "start_after_create": true,
    });
    assert_eq!(script.last_body(), expected);
}

#[tokio::test]
async fn a_repeated_launch_returns_the_first_server_and_creates_nothing() {
    let script = Script::start([page(&[server(42, "ours")], None)]).await;
    let machine = launcher(&*script.provider()).launch(&request()).await;
    assert_eq!(machine.unwrap().provider_id, "hcloud://42");
    assert_eq!(script.calls(), ["GET /v1/servers?name=worker-a"]);
}

#[tokio::test]
async fn a_taken_name_is_adopted_only_with_this_launchs_labels() {
    for (lookup, expected) in [
        (page(&[server(42, "ours")], None), Ok("hcloud://42".into())),
        (page(&[server(7, "theirs")], None), Err(ErrorKind::Rejected)),
        (page(&[], None), Err(ErrorKind::Unknown)),
        (refusal(429, "rate_limit_exceeded"), Err(ErrorKind::Unknown)),
    ] {
        let taken = refusal(409, "uniqueness_error");
        let script = Script::start([page(&[], None), taken, lookup]).await;
        let outcome = launcher(&*script.provider()).launch(&request()).await;
        let outcome = outcome.map(|machine| machine.provider_id);
        assert_eq!(outcome.map_err(|error| error.kind), expected);
    }
}

#[tokio::test]
async fn a_full_location_is_sold_out_and_a_quota_is_not() {
    for (answer, kind) in [
        (refusal(412, "resource_unavailable"), ErrorKind::SoldOut),
        (refusal(422, "placement_error"), ErrorKind::SoldOut),
        (refusal(403, "maintenance"), ErrorKind::Conflict),
        (refusal(403, "resource_limit_exceeded"), ErrorKind::NoRoom),
    ] {
        let script = Script::start([page(&[], None), answer]).await;
        let error = launcher(&*script.provider()).launch(&request()).await;
        assert_eq!(error.unwrap_err().kind, kind);
    }
}

#[tokio::test]
async fn a_limit_that_the_old_server_does_not_count_toward_is_no_want_of_room() {
    let cores =
        json!({"code": "resource_limit_exceeded", "message": "dedicated core limit exceeded"});
    let full = json!({"code": "placement_group_member_limit_reached", "message": "no"});
    for (error, field, value, kind) in [
        (
            &cores,
            "server_type",
            json!({"name": "ccx33"}),
            ErrorKind::NoRoom,
        ),
        (
            &cores,
            "server_type",
            json!({"name": "cx33"}),
            ErrorKind::OverQuota,
        ),
        (&full, "placement_group", Value::Null, ErrorKind::Rejected),
    ] {
        let mut old = server(7, "earlier");
        old[field] = value;
        let script = Script::start([
            page(&[], None),
            reply(403, json!({ "error": error })),
            reply(200, json!({ "server": old })),
        ])
        .await;
        let provider =
            script.provider_of(json!({"type": "ccx33", "image": 1, "placementGroup": 4}));
        let refusal = launcher(&*provider).launch(&request()).await.unwrap_err();
        assert_eq!(refusal.kind, kind, "{error} {old}");
    }
}

#[tokio::test]
async fn a_refused_launch_names_the_field_and_hides_the_user_data() {
    let fields = json!([{"name": "user_data", "messages": [format!("bad: {USER_DATA}")]}]);
    let error = json!({"code": "invalid_input", "message": "no", "details": {"fields": fields}});
    let script = Script::start([page(&[], None), reply(422, json!({ "error": error }))]).await;
    let error = launcher(&*script.provider()).launch(&request()).await;
    assert_eq!(
        error.unwrap_err().message,
        "Hetzner: create server worker-a: no (invalid_input); user_data: bad: [redacted]"
    );
}

#[tokio::test]
async fn unusable_settings_are_refused_before_anything_is_created() {
    let plain = json!({"type": "cx33", "image": 1});
    let typo = json!({"type": "cx33", "image": 1, "networks": ["typo"]});
    for (server, user_data, cause) in [
        (json!(null), 1, "hetzner.server is not set"),
        (plain, 32 * 1024 + 1, "user data has 32769 bytes"),
        (typo, 1, "\"typo\" in networks"),
    ] {
        let script = Script::start([page(&[], None), reply(200, r#"{"networks":[]}"#)]).await;
        let mut request = request();
        request.user_data = "x".repeat(user_data).into();
        let provider = script.provider_of(server);
        let error = launcher(&*provider).launch(&request).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Rejected);
        assert!(error.message.contains(cause), "{error}");
        assert!(script.calls().iter().all(|call| call.starts_with("GET")));
    }
}

#[tokio::test]
async fn a_list_follows_pages_and_holds_each_matching_server_once() {
    let script = Script::start([
        page(&[server(1, "ours"), server(2, "ours")], Some(2)),
        page(&[server(2, "ours"), server(3, "theirs")], Some(3)),
        page(&[server(4, "ours")], None),
    ])
    .await;
    let machines = launcher(&*script.provider()).list(&labels("ours")).await;
    let machines = machines.unwrap().into_iter();
    let ids: Vec<_> = machines.map(|machine| machine.provider_id).collect();
    assert_eq!(ids, ["hcloud://1", "hcloud://2", "hcloud://4"]);
    assert_eq!(
        script.calls()[1],
        "GET /v1/servers?page=2&per_page=50&sort=id%3Aasc&label_selector=launch%3Dours"
    );
}

#[tokio::test]
async fn a_list_that_does_not_end_is_an_error_and_not_a_part() {
    let endless = (2..200).map(|next| page(&[], Some(next))).collect();
    let stuck = vec![page(&[], Some(1))];
    let unpaged = vec![reply(200, json!({"servers": vec![server(1, "ours"); 50]}))];
    for (pages, calls) in [(endless, 100), (stuck, 1), (unpaged, 1)] {
        let script = Script::start(pages).await;
        let error = launcher(&*script.provider()).list(&labels("ours")).await;
        assert_eq!(error.unwrap_err().kind, ErrorKind::Unknown);
        assert_eq!(script.calls().len(), calls);
    }
}

#[tokio::test]
async fn a_label_cannot_change_the_selector() {
    let script = Script::start([]).await;
    let error = launcher(&*script.provider()).list(&labels("a,b")).await;
    assert_eq!(error.unwrap_err().kind, ErrorKind::Rejected);
}

#[tokio::test]
async fn deleting_twice_succeeds_but_a_bare_404_does_not() {
    let gone = refusal(404, "not_found");
    let script = Script::start([accepted("delete_server"), gone, reply(404, "")]).await;
    let provider = script.provider();
    let delete = || launcher(&*provider).delete("hcloud://5");
    assert_eq!(delete().await, Ok(()));
    assert_eq!(delete().await, Ok(()));
    assert_eq!(delete().await.unwrap_err().kind, ErrorKind::Unknown);
    assert_eq!(script.calls(), ["DELETE /v1/servers/5"; 3]);
}

#[tokio::test]
async fn a_full_placement_group_is_known_by_its_words_and_a_refusal_to_leave_it_is_want_of_room() {
    let message = "placement group 4 contains already 10 servers";
    let full = json!({"error": {"code": "service_error", "message": message}});
    let mut old = server(7, "earlier");
    old["placement_group"] = json!({"id": 4});
    for (answer, kind) in [
        (refusal(422, "server_not_stopped"), ErrorKind::NoRoom),
        (refusal(500, "server_error"), ErrorKind::Unavailable),
    ] {
        let old = reply(200, json!({ "server": old }));
        let script = Script::start([page(&[], None), reply(422, &full), old, answer]).await;
        let provider = script.provider_of(json!({"type": "cx33", "image": 1, "placementGroup": 4}));
        let error = launcher(&*provider).launch(&request()).await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
    }
}
