//! Finds the processes of pods, which systemd does not know.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The processes of this name that share the helper's network namespace.
pub fn on_host_network(name: &str) -> Result<Vec<u32>> {
    let mut system = System::new().context("list processes")?;
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, ProcessRefreshKind::nothing().without_tasks());
    let network = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    let own = network(std::process::id());
    let named = system.processes_by_exact_name(name.as_ref()).map(|process| process.pid().as_u32());
    Ok(named.filter(|&pid| own.is_some() && network(pid) == own).collect())
}

/// Whether it runs as the same user as the helper.
pub fn is_privileged(pid: u32) -> bool {
    fs::metadata(format!("/proc/{pid}")).is_ok_and(|process| process.uid() == nix::unistd::geteuid().as_raw())
}

/// False once it has ended.
pub fn is_in_pod(pid: u32) -> bool {
    let groups = |pid: u32| fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    // The whole machine may itself be a pod, and then the helper's own groups have the word too.
    groups(pid).matches("kubepods").count() > groups(std::process::id()).matches("kubepods").count()
}
