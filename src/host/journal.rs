//! A unit's last lines, to show with its failure.

use std::time::Duration;

const LINES: &str = "--lines=15";
const PATIENCE: Duration = Duration::from_secs(5);

/// The journal's files have no stable reader but `journalctl`.
pub struct Journal {
    pub program: &'static str,
}

impl Journal {
    pub const SYSTEM: Self = Self { program: "journalctl" };

    /// Oldest first. Empty if the journal cannot be read: the failure being explained matters more.
    pub async fn last_lines(&self, unit: &str) -> Vec<String> {
        let mut reader = tokio::process::Command::from(super::command(self.program));
        reader.args(["--boot", "--quiet", "--no-pager", "--output=cat", LINES, "--unit", unit]).kill_on_drop(true);
        let Ok(Ok(output)) = tokio::time::timeout(PATIENCE, reader.output()).await else { return Vec::new() };
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }
}
