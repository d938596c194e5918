//! The versions and hashes of the tools that go with each Kubernetes release.
//!
//! A newer tool will not do: kube-env names a bucket that may lack it, and crictl must speak the runtime's protocol.

use crate::format::checksum::Checksum;

const TABLE: &str = include_str!("pins.txt");

pub struct Pin {
    pub version: &'static str,
    /// `None` where the boot script knows no hash for the architecture.
    pub checksum: Option<Checksum>,
}

impl Pin {
    /// A release older than the tool's first row gets that row.
    pub fn of(tool: &str, minor: u32, arch: &str) -> Self {
        let rows = TABLE.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows: Vec<_> = rows.filter(|row| row[0] == tool).collect();
        let row = rows.iter().rfind(|row| row[1].parse().is_ok_and(|since: u32| since <= minor)).unwrap_or(&rows[0]);
        let hash = row.get(if arch == "arm64" { 4 } else { 3 });
        Self { version: row[2], checksum: hash.map(|hash| hash.parse().expect("a valid hash")) }
    }
}
