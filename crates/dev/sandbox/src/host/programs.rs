//! Finds etcd and the Kubernetes programs, installing them on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const HELM_VERSION: &str = "4.2.0";
const RATTLER: &str = "py-rattler==0.30.0";
const CHANNEL: &str = "conda-forge";
const OVERRIDE: &str = "NODEREPAIR_SANDBOX_BIN";
const ETCD_CHOICE: &str = "NODEREPAIR_SANDBOX_ETCD";
const REQUIRED: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EtcdVersion {
    V3_4,
    V3_5,
}

#[derive(Clone)]
pub struct Programs {
    /// Where the Kubernetes programs are.
    pub folder: PathBuf,
    pub etcd: PathBuf,
    pub etcd_version: EtcdVersion,
}

pub async fn locate() -> Result<Programs> {
    tokio::task::spawn_blocking(|| {
        let folder = kubernetes()?;
        let (etcd, etcd_version) = match env::var(ETCD_CHOICE).unwrap_or_default().as_str() {
            "" | "3.4" => (folder.join("etcd"), EtcdVersion::V3_4),
            "3.5" => (newer_etcd()?, EtcdVersion::V3_5),
            other => bail!("{ETCD_CHOICE} is {other:?}, and must be 3.4 or 3.5"),
        };
        Ok(Programs {
            folder,
            etcd,
            etcd_version,
        })
    })
    .await?
}

/// conda-forge has nothing after 3.4.
fn newer_etcd() -> Result<PathBuf> {
    let install = |_: &Path, prefix: &Path| {
        run(Command::new("/bin/sh")
            .args(["-c", include_str!("install-etcd"), "install-etcd"])
            .arg(prefix))
    };
    let prefix = install_once("etcd-3.5", install)
        .context("unpacking etcd 3.5, which needs Debian's apt")?;
    Ok(prefix.join("usr/bin/etcd"))
}

fn kubernetes() -> Result<PathBuf> {
    let name = format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}-helm-{HELM_VERSION}");
    let folder = match env::var_os(OVERRIDE).filter(|folder| !folder.is_empty()) {
        Some(folder) => std::path::absolute(folder)?,
        None => install_once(&name, install)
            .with_context(|| {
                format!("installing etcd and Kubernetes (to use your own, set {OVERRIDE})")
            })?
            .join("bin"),
    };
    for program in REQUIRED {
        ensure!(
            folder.join(program).is_file(),
            "{} has no {program}; {OVERRIDE} must name a folder that holds {}",
            folder.display(),
            REQUIRED.join(", ")
        );
    }
    Ok(folder)
}

/// Returns the installation's folder in the cache.
fn install_once(name: &str, install: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_folder()?;
    let prefix = cache.join(name);
    let complete = prefix.join(".complete");
    fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
    let lock = File::create(cache.join("install.lock"))?;
    lock.lock()?;
    if !complete.exists() {
        eprintln!("Installing {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix).context("removing an unfinished installation")?;
        }
        install(&cache, &prefix)?;
        File::create(complete)?;
    }
    Ok(prefix)
}

fn install(cache: &Path, prefix: &Path) -> Result<()> {
    let specs = [
        format!("etcd=={ETCD_VERSION}"),
        format!("kubernetes-server=={KUBERNETES_VERSION}"),
        format!("kubernetes-client=={KUBERNETES_VERSION}"),
        format!("kubernetes-helm=={HELM_VERSION}"),
    ];
    if let Some(client) = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(on_path)
    {
        return run(Command::new(client)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                CHANNEL,
            ])
            .arg("--prefix")
            .arg(prefix)
            .args(specs));
    }
    let python = on_path("python3").context("PATH has no micromamba, mamba, conda or python3")?;
    let venv = tempfile::tempdir_in(cache)?;
    run(Command::new(python).args(["-m", "venv"]).arg(venv.path()))?;
    let python = venv.path().join("bin/python");
    run(Command::new(&python).args(["-m", "pip", "install", "--quiet", RATTLER]))?;
    let script = venv.path().join("install.py");
    fs::write(&script, include_str!("install.py"))?;
    run(Command::new(&python)
        .arg(script)
        .arg(prefix)
        .arg(CHANNEL)
        .args(specs))
}

fn cache_folder() -> Result<PathBuf> {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|folder| folder.join("noderepair"))
        .context("neither XDG_CACHE_HOME nor HOME is set")
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn run(command: &mut Command) -> Result<()> {
    let output = command
        .output()
        .with_context(|| format!("running {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
