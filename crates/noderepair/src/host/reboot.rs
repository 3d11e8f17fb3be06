//! `noderepair reboot-host`: asks systemd for an orderly reboot, from a pod that shares the host's PIDs.

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process};
use rustix_libc_wrappers::process::SignalExt;

use crate::commands::output::remark;

/// systemd's SIGRTMIN+5. It is written out, because musl counts from another SIGRTMIN than glibc.
const REBOOT: i32 = 39;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(clap::Args)]
pub struct Options {
    /// The boot to end. On any other nothing is done, so a late or repeated pod is harmless.
    #[arg(long)]
    boot_id: String,
}

/// Fails only if no signal was sent, which the operator relies on.
pub fn run(options: &Options) -> Result<()> {
    let current = std::fs::read_to_string(BOOT_ID).context(BOOT_ID)?;
    let (current, wanted) = (current.trim(), &options.boot_id);
    if current != wanted {
        remark(format_args!(
            "This is boot {current}, not {wanted}, so nothing is done."
        ));
        return Ok(());
    }
    ensure!(
        !getpid().is_init(),
        "the pod does not share the host's PIDs"
    );
    let signal = Signal::from_raw(REBOOT).context("this system has no signal 39")?;
    kill_process(Pid::INIT, signal).context("cannot signal the host's init")?;
    remark(format_args!("Asked systemd to end boot {current}."));
    Ok(())
}
