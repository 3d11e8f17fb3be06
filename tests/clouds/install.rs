//! Installs servers under the user's cache folder, on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The `bin` folder of the virtual environment `name`, which holds these pinned requirements.
pub fn python_environment(name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let folder = once(name, requirements, |folder| {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear"])
            .arg(folder))?;
        run(Command::new(folder.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--no-compile"])
            .args(requirements))
    })?;
    Ok(folder.join("bin"))
}

/// A folder into which these Debian packages are unpacked. None is installed, so no service starts.
pub fn debian_packages(name: &str, packages: &[&str]) -> Result<PathBuf> {
    once(name, packages, |folder| {
        fs::create_dir_all(folder)?;
        let script = r#"apt-get download -qq "$@" && for it in *.deb; do dpkg-deb --extract "$it" . && rm "$it"; done"#;
        run(Command::new("sh")
            .args(["-ec", script, "unpack"])
            .args(packages)
            .current_dir(folder))
    })
}

fn once(
    name: &str,
    requirements: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = env::var_os("NODEREPAIR_CLOUDS_CACHE")
        .map(PathBuf::from)
        .context("NODEREPAIR_CLOUDS_CACHE is not set: start these tests with tests/clouds/run")?;
    let folder = cache.join(name);
    let (stamp, wanted) = (folder.join("requirements"), requirements.join("\n"));
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        eprintln!("Installing {name} into {}", folder.display());
        install(&folder)?;
        fs::write(stamp, wanted)?;
    }
    Ok(folder)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("running {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
