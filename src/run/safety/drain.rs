//! Ends the API server of a replaced pod once it has only watches left.
//!
//! Told to stop, it closes its port and then waits for its watches, which never end. The kubelet starts the new pod
//! only after a grace period of 30 seconds. All that time the API is down, and a revoked token's watches stay open.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::host::process;
use crate::remote::probe::PROBE_TIMEOUT;

/// For the requests that were under way when the port closed.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Drain {
    closed_since: Option<Instant>,
}

impl Drain {
    /// Call again and again while the `old` processes live. A pod that states a grace period gets all of it.
    pub async fn hasten(&mut self, old: &[u32], manifest: &[u8], health_url: &str) -> Result<()> {
        if String::from_utf8_lossy(manifest).contains("terminationGracePeriodSeconds") {
            return Ok(());
        }
        let url = Url::parse(health_url)?;
        let address = url.socket_addrs(|| None)?.pop().context("the API server has no address")?;
        let connection = timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await;
        if !matches!(connection, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused) {
            self.closed_since = None;
        } else if self.closed_since.get_or_insert_with(Instant::now).elapsed() >= LAST_REQUESTS {
            // Another cluster's API server may run here too, but not on this port.
            let port = format!("--secure-port={}", address.port());
            let ours = old.iter().filter(|&&pid| process::is_in_pod(pid) && process::has_argument(pid, &port));
            ours.copied().try_for_each(process::kill)?;
        }
        Ok(())
    }
}
