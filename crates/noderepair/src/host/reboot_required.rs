//! `noderepair report-reboot-required`: keeps its own Node's condition RebootRequired.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use noderepair_api::conditions::moment;
use noderepair_api::{Duration, keys};
use noderepair_runtime::bounded;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::{connect, logging};

/// Debian's and Ubuntu's, and SUSE's.
const SENTINELS: [&str; 2] = ["run/reboot-required", "run/reboot-needed"];

/// Red Hat has no sentinel. Its `needs-restarting -r` asks whether a core package is newer than the
/// boot, and these files of theirs tell the same without running anything on the host.
const CORE_FILES: [&str; 4] = [
    "usr/lib64/libc.so.6",
    "usr/lib/systemd/systemd",
    "usr/bin/dbus-broker",
    "usr/bin/dbus-daemon",
];

/// An unchanged condition is sent again after this many looks, in case the Node was made anew.
const LOOKS_BETWEEN_REPORTS: u32 = 10;

#[derive(clap::Args)]
pub struct Options {
    /// The node that this runs on.
    #[arg(long, env = "NODE_NAME", value_parser = crate::commands::name)]
    node_name: String,
    /// Where the host's /run and /usr are mounted.
    #[arg(long, default_value = "/host")]
    host_root: PathBuf,
    /// How often to look.
    #[arg(long, default_value = "1m")]
    interval: Duration,
}

pub async fn run(choice: &connect::Choice, options: Options) -> Result<()> {
    ensure!(
        options.interval >= Duration::seconds(1),
        "--interval must be at least 1s"
    );
    logging::start(logging::Format::Text);
    let nodes = Api::<Node>::all(connect::client(choice).await?);
    let mut terminate = signal(SignalKind::terminate())?;
    let (mut condition, mut looks_left) = (Value::Null, 0);
    loop {
        let why = cause(&options.host_root, boot_time()?);
        let why = why.with_context(|| format!("cannot read {}", options.host_root.display()))?;
        let (status, reason) = if why.is_some() {
            ("True", "UpdateInstalled")
        } else {
            ("False", "NoUpdate")
        };
        let message = why
            .as_deref()
            .unwrap_or("No installed update needs a reboot.");
        if condition["status"] != status {
            tracing::info!(status, "{message}");
            let now = moment(chrono::Utc::now());
            condition = json!({"type": keys::REBOOT_REQUIRED, "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
            looks_left = 0;
        }
        if looks_left == 0 {
            let (params, patch) = (
                PatchParams::default(),
                Patch::Strategic(json!({"status": {"conditions": [&condition]}})),
            );
            match bounded(nodes.patch_status(&options.node_name, &params, &patch)).await {
                Ok(_) => looks_left = LOOKS_BETWEEN_REPORTS,
                Err(error) => tracing::warn!(%error, "the condition was not reported"),
            }
        }
        looks_left = looks_left.saturating_sub(1);
        if tokio::time::timeout(options.interval.to_std(), terminate.recv())
            .await
            .is_ok()
        {
            return Ok(());
        }
    }
}

/// In seconds since the epoch.
fn boot_time() -> Result<i64> {
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    let time = stat
        .lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse().ok());
    time.context("/proc/stat gives no boot time")
}

/// Why the host needs a reboot, if it does.
fn cause(root: &Path, booted_at: i64) -> io::Result<Option<String>> {
    // A missing mount must not read as a host that needs nothing.
    fs::metadata(root.join("run"))?;
    for sentinel in SENTINELS {
        if root.join(sentinel).try_exists()? {
            return Ok(Some(format!("/{sentinel} exists.")));
        }
    }
    let release = fs::read_to_string(root.join("usr/lib/os-release")).unwrap_or_default();
    let mut ids = release
        .lines()
        .filter(|it| it.starts_with("ID=") || it.starts_with("ID_LIKE="));
    if !ids.any(|it| it.contains("rhel") || it.contains("fedora")) {
        return Ok(None);
    }
    let kernels = fs::read_dir(root.join("usr/lib/modules"))
        .into_iter()
        .flatten()
        .flatten();
    let kernels = kernels.map(|it| it.path().join("vmlinuz"));
    // RPM keeps a file's modification time from the build, so only its change time tells.
    let is_new = |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.ctime() > booted_at);
    let new = kernels
        .chain(CORE_FILES.map(|it| root.join(it)))
        .find(is_new);
    Ok(new.map(|path| {
        let path = path.strip_prefix(root).unwrap_or(&path).display();
        format!("/{path} was installed after this boot began.")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_is_asked_in_its_own_way() {
        let (earlier, later) = (0, i64::MAX);
        let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";
        let kernel = "usr/lib/modules/6.12.9/vmlinuz";
        for (release, file, booted_at, is_needed) in [
            ("ID=debian", "run/other", earlier, false),
            ("ID=debian", "run/reboot-required", later, true),
            ("ID=sles", "run/reboot-needed", later, true),
            ("ID=debian", kernel, earlier, false),
            (rocky, kernel, earlier, true),
            (rocky, kernel, later, false),
            ("ID=fedora", "usr/lib64/libc.so.6", earlier, true),
        ] {
            let root = tempfile::tempdir().unwrap();
            assert!(cause(root.path(), booted_at).is_err());
            for (path, text) in [
                ("run/utmp", ""),
                ("usr/lib/os-release", release),
                (file, ""),
            ] {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            let why = cause(root.path(), booted_at).unwrap();
            assert_eq!(
                why.is_some_and(|it| it.contains(file)),
                is_needed,
                "{release} {file}"
            );
        }
    }
}
