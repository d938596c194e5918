//! A unit's last lines, to show with its failure.

use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use anyhow::Result;
use nix::fcntl::OFlag;

use super::{Root, split_path};

const LINES: usize = 12;
const TAIL_BYTES: u64 = 8 << 10;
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
        reader
            .args(["--boot", "--quiet", "--no-pager", "--output=cat", &format!("--lines={LINES}"), "--unit", unit])
            .kill_on_drop(true);
        let Ok(Ok(output)) = tokio::time::timeout(PATIENCE, reader.output()).await else { return Vec::new() };
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }
}

/// The same for a unit that writes to a log file, which may be huge.
pub fn last_lines_of_file(root: &Root, path: &str) -> Result<Vec<String>> {
    let (folder, name) = split_path(path);
    let Some(folder) = root.folder(folder)? else { return Ok(Vec::new()) };
    let (mut file, mut tail) = (folder.open(name, OFlag::O_RDONLY, 0)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let mut lines: Vec<_> = String::from_utf8_lossy(&tail).lines().map(str::to_owned).collect();
    Ok(lines.split_off(lines.len().saturating_sub(LINES)))
}
