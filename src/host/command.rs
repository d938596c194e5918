//! The one way to run another program.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

/// A command whose process has the OOM score that the helper started with, and none of its systemd duties.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    for duty in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"] {
        command.env_remove(duty);
    }
    // A hook costs a real fork, so it is set only when there is a protection to shed.
    if let Some(score) = super::oom::inherited_score() {
        start_with_score(&mut command, score);
    }
    command
}

fn start_with_score(command: &mut Command, score: &'static str) {
    let set_score = move || {
        let file = open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        nix::unistd::write(&file, score.as_bytes())?;
        Ok(())
    };
    // SAFETY: the hook makes three async-signal-safe system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set_score) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_starts_with_a_score_of_its_own() {
        let mut child = command("cat");
        start_with_score(&mut child, "1000");
        assert_eq!(child.arg("/proc/self/oom_score_adj").output().unwrap().stdout, b"1000\n");
    }
}
