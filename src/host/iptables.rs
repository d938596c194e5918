//! The IPv4 firewall, through `iptables-restore`: one process reads many chains, or changes them.

use std::fs;
use std::process::Output;
use std::time::Duration;

use anyhow::{Context, Result};

use super::tool::Tool;

/// Commands for each table.
pub type Batch<'a> = [(&'a str, Vec<String>)];

/// The back end that the machine's own `iptables` command uses, as the kubelet does.
pub struct Iptables {
    restore: Tool,
    lock_wait: String,
}

impl Iptables {
    pub fn find(lock_wait: Duration) -> Result<Self> {
        // iptables reads a C int, and 0 does not wait.
        let seconds = lock_wait.as_secs().clamp(1, i32::MAX as u64);
        Ok(Self { restore: Tool::find("iptables-restore")?, lock_wait: seconds.to_string() })
    }

    /// The output of `-S` for each chain in turn. Only the last chain may be missing.
    ///
    /// On nftables this fetches those chains alone, where `iptables-save` would fetch all of kube-proxy's too.
    pub fn list(&self, chains: &[(&str, &str)]) -> Result<Vec<Vec<String>>> {
        let tables = chains.chunk_by(|one, next| one.0 == next.0);
        let batch: Vec<_> =
            tables.map(|table| (table[0].0, table.iter().map(|(_, chain)| format!("-S {chain}")).collect())).collect();
        let output = self.restore(&batch)?;

        let mut listings: Vec<Vec<String>> = Vec::new();
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match (line.get(..3), listings.last_mut()) {
                (Some("-P " | "-N "), _) => listings.push(vec![line.to_owned()]),
                (Some("-A "), Some(listing)) => listing.push(line.to_owned()),
                _ => {}
            }
        }
        // Killed halfway, it leaves what looks like a whole listing.
        if listings.len() + 1 < chains.len() || output.status.code().is_none() {
            self.restore.check(output).context("read the firewall rules")?;
            anyhow::bail!("iptables-restore listed {} of {} chains", listings.len(), chains.len());
        }
        Ok(listings)
    }

    /// Each table changes in one transaction.
    pub fn change(&self, batch: &Batch) -> Result<()> {
        self.restore.check(self.restore(batch)?).map(drop).context("change the firewall rules")
    }

    fn restore(&self, batch: &Batch) -> Result<Output> {
        let tables = batch.iter().map(|(table, commands)| format!("*{table}\n{}\nCOMMIT\n", commands.join("\n")));
        self.restore.output(&[&"--noflush", &"--wait", &self.lock_wait], &tables.collect::<String>())
    }

    /// The names of the back end in use and of the other one, if the other one holds rules too.
    ///
    /// Whether nftables is in use takes a process to find out, so that is done only when `thorough`.
    pub fn split_back_ends(&self, thorough: bool) -> Option<(&'static str, &'static str)> {
        let program = self.restore.path.canonicalize().ok()?;
        let (ours, other, suspect) = match program.file_name()?.to_str()? {
            "xtables-nft-multi" => {
                ("nft", "legacy", fs::read("/proc/net/ip_tables_names").is_ok_and(|names| !names.is_empty()))
            }
            "xtables-legacy-multi" => ("legacy", "nft", thorough),
            _ => return None,
        };
        let rules = suspect.then(|| Tool::find(&format!("iptables-{other}-save")).ok()?.run(&[]).ok())??;
        rules.contains("\n-A ").then_some((ours, other))
    }
}
