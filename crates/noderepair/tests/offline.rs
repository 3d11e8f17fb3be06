//! The commands that need no cluster.
#![cfg(test)]

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const MAGNUM: &str = include_str!("samples/magnum-auto-healer.yaml");
const EKCO: &str = include_str!("samples/ekco.yaml");
const KURED: &str = include_str!("samples/kured.yaml");
const MEDIK8S: &str = include_str!("samples/node-health-check.yaml");
const TLS_HANDSHAKE: u8 = 0x16;

fn noderepair(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_noderepair"));
    command
        .env_clear()
        .env("KUBECONFIG", "/dev/null")
        .args(arguments);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The exit code, the output and the remarks.
fn run(command: &mut Command, input: &[u8]) -> (i32, String, String) {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let ended = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        ended.status.code().unwrap(),
        text(ended.stdout),
        text(ended.stderr),
    )
}

/// The specs, and the remarks.
fn import(input: impl AsRef<[u8]>) -> (Vec<Value>, String) {
    let (code, output, remarks) = run(&mut noderepair(&["import", "-"]), input.as_ref());
    assert_eq!(code, 0, "{remarks}");
    assert!(!format!("{output}{remarks}").contains("not-to-be-shown"));
    let sets: Vec<Value> = serde_saphyr::from_multiple(&output).unwrap();
    assert!(sets.iter().all(|set| set["spec"]["mode"] == "Observe"));
    (
        sets.iter().map(|set| set["spec"].clone()).collect(),
        remarks,
    )
}

#[test]
fn a_magnum_config_becomes_a_set_for_each_role() {
    let (sets, remarks) = import(MAGNUM);
    let [servers, workers] = &sets[..] else {
        panic!("{sets:?}")
    };
    assert_eq!(
        servers["provider"]["openstack"]["magnum"]["cluster"],
        "0b1f6c1e-5a52-4d0e-9d5b-3f1c2a7e8a10"
    );
    assert_eq!(servers["repair"], json!({"rebootTimeout": "4m"}));
    assert_eq!(
        servers["health"],
        json!({
            "newNodeGrace": "20m",
            "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": "1m"}],
            "endpoints": [{
                "name": "endpoint-1", "scheme": "HTTPS", "port": 6443, "paths": ["/healthz", "/readyz"],
                "codes": [200], "interval": "15s", "for": "30s", "tls": {"insecureSkipVerify": true},
            }],
        })
    );
    assert_eq!(
        workers["health"]["conditions"][1],
        json!({"type": "KernelDeadlock", "statuses": ["True"], "for": "5m"})
    );
    for dropped in [
        "leader-elect",
        "openstack",
        "healthcheck.master[0].params.unhealthy-annotation",
    ] {
        assert!(
            remarks.contains(&format!("no counterpart: {dropped}")),
            "{remarks}"
        );
    }
}

#[test]
fn an_ekco_config_never_assumes_a_machine_off() {
    let (sets, remarks) = import(EKCO);
    assert_eq!(
        [
            &sets[0]["limits"]["minReady"],
            &sets[1]["limits"]["minReady"]
        ],
        [2, 1]
    );
    assert_eq!(sets[1]["repair"], json!({"steps": ["Remove"]}));
    assert_eq!(sets[1]["cleanup"], json!({"ceph": "Purge"}));
    assert_eq!(
        sets[1]["health"]["conditions"],
        json!([{"type": "Ready", "statuses": ["Unknown"], "for": "1h30m"}])
    );
    assert!(remarks.contains("no counterpart: rotate_certs"));
}

#[test]
fn a_node_health_check_keeps_its_selector_limit_and_pause() {
    let (sets, remarks) = import(MEDIK8S);
    assert_eq!(
        sets[0]["selector"]["matchLabels"],
        json!({"pool": "workers"})
    );
    assert_eq!(sets[0]["limits"], json!({"maxUnhealthy": "40%"}));
    assert_eq!(sets[0]["paused"], true);
    assert_eq!(
        sets[0]["health"],
        json!({
            "stableFor": "2m",
            "conditions": [{"type": "Ready", "statuses": ["False", "Unknown"], "for": "3m20s"}],
        })
    );
    assert!(remarks.contains("no counterpart: pool-a: spec.remediationTemplate"));
}

#[test]
fn a_node_health_check_keeps_its_cooldown_and_a_label_with_no_value() {
    let check = "kind: NodeHealthCheck\nmetadata: {name: a}\nspec:\n  \
                 stormCooldownDuration: 7m\n  selector:\n    matchLabels:\n      worker:\n";
    let (sets, _) = import(check);
    assert_eq!(sets[0]["limits"]["cooldown"], "7m");
    assert_eq!(sets[0]["selector"]["matchLabels"], json!({"worker": ""}));
}

#[test]
fn kured_becomes_a_set_that_reboots_in_the_same_hours() {
    let (sets, remarks) = import(KURED);
    assert_eq!(
        sets[0]["selector"],
        json!({"matchLabels": {"kubernetes.io/os": "linux"}})
    );
    assert_eq!(sets[0]["limits"], json!({"maxConcurrent": {"live": 2}}));
    let drain = json!({"barePods": "Evict", "timeout": "20m", "onTimeout": "Force"});
    assert_eq!(
        sets[0]["repair"],
        json!({"softReboot": "Pod", "drain": drain})
    );
    let dropped = remarks
        .lines()
        .filter_map(|it| it.strip_prefix("no counterpart: ")?.split(' ').next());
    assert_eq!(
        Vec::from_iter(dropped),
        ["--lock-release-delay", "--notify-url", "--prometheus-url"]
    );

    for (days, start, end, expected) in [
        (
            "sat,su",
            "10pm",
            "04:00",
            r#"["Sat"] 22:00 6h, ["Sun"] 22:00 2h, ["Sat"] 00:00 4h"#,
        ),
        ("0,1,2,3,4,5,6", "22:00", "4am", "null 22:00 6h"),
        (
            "Monday, TUE",
            "9",
            "05:30PM",
            r#"["Mon","Tue"] 09:00 8h30m"#,
        ),
        ("fr", "12am", "23:59:59", r#"["Fri"] 00:00 24h"#),
        ("fr", "23:00", "0:00", r#"["Fri"] 23:00 1h"#),
        ("su,mo,tu,we,th,fr,sa", "0:00", "23:59:59", ""),
    ] {
        let file = KURED
            .replace("sat,su", days)
            .replace("10pm", start)
            .replace("04:00", end);
        let windows = import(file).0[0]["maintenance"]["windows"].take();
        let told = windows.as_array().into_iter().flatten().map(|it| {
            assert_eq!(it["timeZone"], "Europe/Berlin");
            format!(
                "{} {} {}",
                it["days"],
                it["start"].as_str().unwrap(),
                it["duration"].as_str().unwrap()
            )
        });
        assert_eq!(
            Vec::from_iter(told).join(", "),
            expected,
            "{days} {start} {end}"
        );
    }
}

#[test]
fn wrapping_and_encoding_change_nothing() {
    let map = json!({"kind": "ConfigMap", "data": {"config.yaml": EKCO}});
    let config: Value = serde_saphyr::from_str(EKCO).unwrap();
    let other = json!({"kind": "ConfigMap", "data": {"app.yaml": "a: {{ .Values.a }} b: ["}});
    let alike = json!({"kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"config.json": r#"{"healthcheck": {"path": "/"}}"#}});
    let (sets, remarks) = import(json!([alike, map]).to_string());
    assert_eq!(sets, import(EKCO).0);
    assert!(remarks.contains("data.config.json of ConfigMap web is ignored"));
    for form in [
        json!({"kind": "List", "items": [other, map]}).to_string(),
        json!({"kind": "ConfigMapList", "items": [{"data": map["data"]}]}).to_string(),
        json!({"kind": "ConfigMap", "data": {"config.json": config.to_string()}}).to_string(),
        json!([other, map]).to_string(),
        format!("{other:#}\n{map:#}\n"),
    ] {
        assert_eq!(import(&form), import(EKCO), "{form}");
    }
    assert_eq!(
        import(MAGNUM.replace("not-to-be-shown", "12e4567")),
        import(MAGNUM)
    );
    let windows = format!("\u{feff}{}", MEDIK8S.replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for form in [
        wide,
        windows.into(),
        MEDIK8S.replace("\"False\"", "False").into(),
    ] {
        assert_eq!(import(form), import(MEDIK8S));
    }
}

#[test]
fn a_bad_config_is_refused_by_its_cause_and_shows_no_secret() {
    for (input, cause) in [
        (String::new(), "holds no"),
        (
            KURED.replace("sat,su", "sat,so"),
            "--reboot-days must list days",
        ),
        (KURED.replace("10pm", "22pm"), "--start-time must be a time"),
        (KURED.replace("Berlin", "Berln"), "--time-zone must be"),
        (
            EKCO.replace("90m", "90"),
            "node_unreachable_toleration must be a duration",
        ),
        (
            MAGNUM.replace("ok-values", "error-values"),
            "every healthy node",
        ),
        (MAGNUM.replace("shown", "shown: ["), "not YAML"),
        (
            MEDIK8S.replace("matchLabels", "matchLabel"),
            "no part of a label selector",
        ),
        (MEDIK8S.replace("60%", "160%"), "minHealthy must be"),
    ] {
        let (code, output, remarks) = run(&mut noderepair(&["import", "-"]), input.as_bytes());
        assert_eq!((code, output.as_str()), (1, ""), "{cause}");
        assert!(
            remarks.contains(cause) && !remarks.contains("not-to-be-shown"),
            "{remarks}"
        );
    }
}

#[test]
fn help_follows_the_name_and_misuse_has_its_own_exit_code() {
    let (_, help, _) = run(
        noderepair(&["repair", "--help"]).arg0("/bin/kubectl-noderepair"),
        b"",
    );
    assert!(help.contains("Usage: kubectl noderepair repair"), "{help}");
    let (_, script, _) = run(&mut noderepair(&["completions", "bash"]), b"");
    assert!(script.contains("--dry-run"));
    for misuse in [
        &["repair", "a", "--steps", "Kick"][..],
        &["repair"],
        &["repair", "-l", " "],
        &["repair", "a", "-l", "pool=workers"],
        &["repair", "a", "--reason", &"x".repeat(1001)],
        &["cancel"],
        &["cancel", "node/a"],
        &["explain", "a/b"],
        &["cleanup", "--force"],
        &["-o", "json", "completions", "zsh"],
    ] {
        assert_eq!(run(&mut noderepair(misuse), b"").0, 2, "{misuse:?}");
    }
    let (code, _, remarks) = run(&mut noderepair(&["status", "--kubeconfig", "absent"]), b"");
    assert!(code == 1 && remarks.contains("absent"), "{remarks}");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in [&["crds"][..], &["completions", "fish"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            run(noderepair(arguments).stdout(writer), b""),
            (0, String::new(), String::new())
        );
    }
}

#[test]
fn a_file_cannot_steer_the_terminal() {
    let key = r#""a\e[2J\nb\u202e""#;
    let (_, remarks) = import(format!("{EKCO}{key}: 1\n"));
    assert!(remarks.contains("no counterpart: a [2J b "), "{remarks}");
    remarks.lines().for_each(noderepair_fuzz::assert_tame);
}

#[test]
fn the_cluster_is_reached_through_a_proxy_unless_it_is_exempt() {
    for (exempt, first_byte) in [("example.org", b'C'), ("127.0.0.1", TLS_HANDSHAKE)] {
        // One listener is both, and tells them apart by a CONNECT or a handshake.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let cluster =
            json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        });
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "{kubeconfig}").unwrap();
        let received = std::thread::spawn(move || {
            let mut first = [0];
            listener.accept().unwrap().0.read_exact(&mut first).unwrap();
            first[0]
        });
        let mut status = noderepair(&["status"]);
        (status
            .env("KUBECONFIG", file.path())
            .env("NO_PROXY", exempt))
        .env("HTTPS_PROXY", format!("http://{address}"));
        let (_, _, remarks) = run(&mut status, b"");
        assert!(!remarks.contains("credentials"), "{remarks}");
        assert_eq!(received.join().unwrap(), first_byte, "{exempt}");
    }
}
