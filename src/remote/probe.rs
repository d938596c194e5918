//! Asks a component on this machine whether it works.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, StatusCode, redirect};

use super::retry::root_cause;

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Probe(Client);

impl Probe {
    /// Components sign their own certificates. That is accepted, since a probe sends no credential.
    pub fn new() -> Result<Self> {
        let client = Client::builder().tls_certs_only([]).tls_danger_accept_invalid_certs(true).no_proxy();
        // A kept connection would go on reaching the old process.
        let client = client.redirect(redirect::Policy::none()).pool_max_idle_per_host(0).timeout(PROBE_TIMEOUT);
        client.build().map(Self).context("set up the health probe")
    }

    /// Says how it answers. An API server that admits no anonymous caller serves too.
    pub async fn check(&self, url: &str) -> Result<&'static str> {
        match self.0.get(url).send().await.map_err(root_cause)?.status() {
            status if status.is_success() => Ok("healthy"),
            StatusCode::UNAUTHORIZED => Ok("serving"),
            status => bail!("{url} answers {status}"),
        }
    }
}
