//! The firewall, extra addresses and kernel modules.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::apply::{addresses, firewall, kernel};
use crate::host::iptables::Iptables;
use crate::model::firewall::{CHAINS, Firewall, PROXY_ADDRESS};
use crate::model::{Release, network};
use crate::plan::{Effects, Mode};
use crate::settings::Settings;

/// Blocks. `timeout` bounds each wait for the firewall's lock.
pub fn converge(settings: &Settings, release: &Release, mode: Mode, timeout: Duration) -> Result<Effects> {
    let mut effects = Effects::default();
    let wanted = Firewall::new(settings, release);
    let observed = Iptables::find(timeout).and_then(|iptables| Ok((firewall::observe(&iptables, CHAINS)?, iptables)));
    match observed {
        Ok((now, iptables)) => {
            let (chains, warnings) = wanted.chains(&now);
            effects.warnings.extend(warnings);
            firewall::converge(&iptables, &chains, &now, mode, &mut effects)?;
        }
        Err(error) if wanted.is_needed() => return Err(error),
        Err(error) => tracing::debug!("the firewall is left alone: {error:#}"),
    }

    addresses::on_loopback(PROXY_ADDRESS, wanted.needs_proxy_address(), mode, &mut effects)?;
    match network::internal_address(settings) {
        Ok(address) => addresses::local_route(address, mode, &mut effects)?,
        Err(warning) => effects.warnings.push(warning),
    }
    let modules = network::modules(settings, crate::host::kernel::version());
    kernel::load_modules(&modules, mode, &mut effects).context("prepare the kernel for KUBE_PROXY_MODE ipvs")?;
    Ok(effects)
}
