use noderepair_fuzz::{assert_tame, check, mutated, text};

use super::*;
use crate::ErrorKind;

const YAML: &str = "\
clouds:
  prod:
    auth:
      auth_url: https://keystone.example:5000
      username: robot
      password: 0123
      project_name: k8s
      user_domain_name: Users
      project_domain_id: d1
    region_name: One
    interface: internal
    regions: [{name: One}]
";

const CONF: &str = "\
[Global]
auth-url=https://keystone.example:5000/v3/
username=robot
password=0123
tenant-name=k8s
domain-name=Users
tenant-domain-id=d1
region=One
os-endpoint-type=internalURL

[LoadBalancer]
region=Other
";

fn read(files: &[(&str, &[u8])], cloud: Option<&str>) -> Result<Credentials> {
    let secret = files.iter().map(|(key, it)| ((*key).into(), it.to_vec()));
    Clouds::read(&secret.collect())?.credentials(cloud, false)
}

fn login(key: &str, text: &str) -> Value {
    read(&[(key, text.as_bytes())], None).unwrap().login["auth"].take()
}

#[test]
fn both_files_read_the_same_however_they_were_saved() {
    let expected = json!({"auth": {
        "identity": {"methods": ["password"], "password": {
            "user": {"name": "robot", "domain": {"name": "Users"}, "password": "0123"},
        }},
        "scope": {"project": {"name": "k8s", "domain": {"id": "d1"}}},
    }});
    for (key, clean) in [("clouds.yaml", YAML), ("cloud.conf", CONF)] {
        let marked = format!("\u{feff}{clean}");
        let texts = [
            clean.into(),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "  # note\n"),
            clean.replace("0123", "\"0123\"").replace("k8s", "'k8s'"),
            clean.replace("password", "Password").replace("Gl", "gl"),
            clean.replace("auth_url", "AUTH-URL").replace('=', " = "),
            marked.clone(),
        ];
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let read = read(&[(key, &bytes)], None).unwrap();
            assert_eq!(read.login, expected, "{}", String::from_utf8_lossy(&bytes));
            assert_eq!(read.auth_url.as_str(), "https://keystone.example:5000/v3");
            assert_eq!(read.region.as_deref(), Some("One"));
            assert_eq!(read.interface, "internal");
        }
    }
}

#[test]
fn a_region_comes_from_regions_with_its_own_values() {
    let own = "{name: Two, values: {auth: {auth_url: 'https://two.example', password: 0456}}}";
    for (name, regions, expected) in [
        ("", "[Two, One]".into(), ("Two", "keystone.example", "0123")),
        ("", format!("[{own}]"), ("Two", "two.example", "0456")),
        (
            "Two",
            format!("[One, {own}]"),
            ("Two", "two.example", "0456"),
        ),
        (
            "One",
            format!("[{own}]"),
            ("One", "keystone.example", "0123"),
        ),
    ] {
        let text = YAML.replace("[{name: One}]", &regions);
        let text = text.replace("region_name: One", &format!("region_name: {name}")) + "---\n";
        let read = read(&[("clouds.yaml", text.as_bytes())], None).unwrap();
        let (region, host) = (read.region.unwrap(), read.auth_url.host_str().unwrap());
        assert_eq!((&*region, host, &*read.secret), expected, "{text}");
    }
}

#[test]
fn the_region_is_chosen_after_secure_yaml_is_merged() {
    let public = "clouds: {a: {region_name: Two, auth: {auth_url: 'https://k.example', username: u, project_id: p, user_domain_id: d}}}";
    let secure = "clouds: {a: {regions: [{name: One, values: {auth: {password: one}}}, {name: Two, values: {auth: {password: two}}}]}}";
    let files = [
        ("clouds.yaml", public.as_bytes()),
        ("secure.yaml", secure.as_bytes()),
    ];
    let read = read(&files, None).unwrap();
    assert_eq!(
        (read.region.as_deref(), &*read.secret),
        (Some("Two"), "two")
    );
}

#[test]
fn a_password_keeps_its_awkward_characters() {
    for (written, meant) in [
        ("a#b;c=d", "a#b;c=d"),
        (r#""a \"b\" \\ #c" ; note"#, r#"a "b" \ #c"#),
        ("'a #b'", "a #b"),
        ("'tis", "'tis"),
    ] {
        let login = login("cloud.conf", &CONF.replace("0123", written));
        assert_eq!(login["identity"]["password"]["user"]["password"], meant);
    }
}

#[test]
fn an_application_credential_is_sent_without_a_scope() {
    let extra = "application-credential-id=a1\napplication-credential-secret=hush\nregion=One";
    let login = login("cloud.conf", &CONF.replace("region=One", extra));
    let credential = json!({"id": "a1", "secret": "hush"});
    assert_eq!(login["identity"]["application_credential"], credential);
    assert_eq!(login.get("scope"), None);
}

#[test]
fn a_trust_is_the_whole_scope() {
    let extra = "user-id=u1\ntrust-id=t1";
    let login = login("cloud.conf", &CONF.replace("username=robot", extra));
    assert_eq!(login["scope"], json!({"OS-TRUST:trust": {"id": "t1"}}));
    assert_eq!(login["identity"]["password"]["user"]["id"], "u1");
}

#[test]
fn secure_yaml_overlays_the_named_cloud() {
    let two = format!("{YAML}  test: {{region_name: Two}}\n");
    let secure = b"clouds: {prod: {auth: {password: hush}}}";
    let files = [("clouds.yaml", two.as_bytes()), ("secure.yaml", secure)];
    assert_eq!(read(&files, Some("prod")).unwrap().secret, "hush");
    for cloud in [None, Some("stage")] {
        let error = read(&files, cloud).err().unwrap();
        assert!(error.message.ends_with("prod, test"), "{error}");
    }
}

#[test]
fn an_unusable_file_names_the_cause_and_no_secret() {
    for (key, from, to, cause) in [
        ("clouds.yaml", "0123", "hush: [", "line 6, column"),
        ("clouds.yaml", "0123", "", "password is missing"),
        ("clouds.yaml", "https://", "http://", "loopback only"),
        ("clouds.yaml", "https://", "https://a:hush@", "a login"),
        ("clouds.yaml", "interface: internal", "verify: no", "ca.crt"),
        ("clouds.yaml", "interface:", "auth_type:", "auth_type must"),
        ("cloud.conf", "0123", "\"hush", "line 4 has a quote"),
        ("cloud.conf", "=0123", ": hush", "line 4 is not"),
        ("cloud.conf", "tenant-name=k8s", "", "tenant-name or"),
        ("cloud.conf", "[Global]", "", "no [Global]"),
        ("cloud.conf", "region=One", "use-clouds", "clouds.yaml"),
        ("other", "0123", "hush", "both are missing"),
    ] {
        let text = if key == "clouds.yaml" { YAML } else { CONF }.replace(from, to);
        let error = read(&[(key, text.as_bytes())], None).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Credentials);
        assert!(error.message.contains(cause), "{error}");
        assert!(!error.message.contains("hush"), "{error}");
    }
}

#[test]
fn a_damaged_file_logs_in_over_tls_or_is_refused_without_being_quoted() {
    for (key, valid) in [("clouds.yaml", YAML), ("cloud.conf", CONF)] {
        let valid = valid.replace("0123", "hushhush");
        check(mutated(&[valid]), |text| {
            match read(&[(key, text.as_bytes())], None) {
                Ok(credentials) => assert_eq!(credentials.auth_url.scheme(), "https"),
                Err(error) => {
                    assert_tame(&error.message);
                    assert!(!error.message.contains("hush"), "{error}");
                }
            }
        });
    }
}

#[test]
fn any_password_can_be_quoted_in_either_file() {
    check(text(), |inner| {
        // Neither file can tell a carriage return from the end of a line.
        let password = format!("p{}", inner.replace('\r', ""));
        let escaped = password.replace('\\', "\\\\").replace('"', "\\\"");
        let conf = format!("\"{}\" # comment", escaped.replace('\n', "\\n"));
        let yaml = password
            .chars()
            .map(|it| format!("\\U{:08x}", u32::from(it)));
        let yaml = format!("\"{}\"", yaml.collect::<String>());
        for (key, file, quoted) in [("cloud.conf", CONF, conf), ("clouds.yaml", YAML, yaml)] {
            let login = login(key, &file.replace("0123", &quoted));
            assert_eq!(login["identity"]["password"]["user"]["password"], password);
        }
    });
}
