//! `oom_score_adj`: how readily the kernel kills a process when memory runs out.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};

/// As low as the kubelet's. At -1000 a runaway helper could never be killed.
const OWN_SCORE: i32 = -999;
const CAP_SYS_RESOURCE: u32 = 24;
const REFUSAL: &str = "the kernel refuses to lower a score without CAP_SYS_RESOURCE";

static INHERITED_SCORE: OnceLock<String> = OnceLock::new();

/// Keeps this process from being killed half-way. Children made by [`super::command`] do not share the protection.
pub fn protect_self() -> Result<()> {
    let pid = std::process::id();
    if let Some(inherited) = score(pid)?.filter(|&inherited| inherited > OWN_SCORE) {
        set_score(pid, OWN_SCORE).context("protect the helper from the OOM killer")?;
        INHERITED_SCORE.get_or_init(|| inherited.to_string());
    }
    Ok(())
}

/// The score that this process had before it protected itself, if it did.
pub(super) fn inherited_score() -> Option<&'static str> {
    INHERITED_SCORE.get().map(String::as_str)
}

/// `None` if the process has ended.
pub fn score(pid: u32) -> Result<Option<i32>> {
    let path = score_path(pid);
    match fs::read_to_string(&path) {
        Err(error) if has_ended(&error) => Ok(None),
        text => Ok(Some(text.with_context(|| format!("read {}", path.display()))?.trim().parse()?)),
    }
}

/// Sets a score and reads it back.
pub fn set_score(pid: u32, wanted: i32) -> Result<()> {
    let path = score_path(pid);
    match fs::write(&path, wanted.to_string()) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(REFUSAL),
        written => written.with_context(|| format!("write {}", path.display()))?,
    }
    ensure!(score(pid)? == Some(wanted), "{} does not read {wanted} after it was set", path.display());
    Ok(())
}

/// Fails as [`set_score`] would for want of privilege, without trying.
pub fn foresee_refusal(found: i32, wanted: i32) -> Result<()> {
    let status = fs::read_to_string("/proc/self/status").context("read /proc/self/status")?;
    let held = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    ensure!(wanted >= found.min(0) || held.is_some_and(|held| held >> CAP_SYS_RESOURCE & 1 == 1), REFUSAL);
    Ok(())
}

fn score_path(pid: u32) -> PathBuf {
    format!("/proc/{pid}/oom_score_adj").into()
}

fn has_ended(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(nix::libc::ESRCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_found_by_name_and_its_score_reads_back() {
        let mut child = crate::host::command("sleep").arg("30").spawn().unwrap();
        let pid = child.id();
        // The kernel renames a process a moment after it lets the parent go on.
        while fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() != "sleep\n" {
            std::thread::yield_now();
        }
        let (found, raised, read) = (crate::host::process::on_host_network("sleep"), set_score(pid, 1000), score(pid));
        let refused = set_score(pid, 1001);
        child.kill().unwrap();
        child.wait().unwrap();

        assert!(found.unwrap().contains(&pid));
        raised.unwrap();
        assert_eq!(read.unwrap(), Some(1000));
        assert!(refused.is_err());
        assert_eq!(score(pid).unwrap(), None);
    }
}
