//! A unit's last lines, to show with its failure.

use std::time::{Duration, SystemTime};

const LINES: usize = 12;
const PATIENCE: Duration = Duration::from_secs(5);

/// The journal's files have no stable reader but `journalctl`.
pub struct Journal {
    pub program: &'static str,
}

impl Journal {
    pub const SYSTEM: Self = Self { program: "journalctl" };

    /// Oldest first. Empty if the journal cannot be read: the failure being explained matters more.
    pub async fn last_lines(&self, unit: &str) -> Vec<String> {
        self.read(unit, &format!("--lines={LINES}"), "cat").await.lines().map(str::to_owned).collect()
    }

    /// With times, for the units that match a pattern.
    pub async fn recent(&self, units: &str, lines: usize) -> String {
        self.read(units, &format!("--lines={lines}"), "short-iso").await
    }

    pub async fn since(&self, unit: &str, time: SystemTime) -> String {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.read(unit, &format!("--since=@{seconds}"), "cat").await
    }

    async fn read(&self, unit: &str, range: &str, format: &str) -> String {
        let mut reader = tokio::process::Command::from(super::command(self.program));
        reader.args(["--boot", "--quiet", "--no-pager", &format!("--output={format}"), range, "--unit", unit]);
        let Ok(Ok(output)) = tokio::time::timeout(PATIENCE, reader.kill_on_drop(true).output()).await else {
            return String::new();
        };
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}
