//! Address ranges that collide.

use std::net::IpAddr;

use super::error_if;
use crate::settings::keys::*;
use crate::settings::{Fault, Settings};

/// A cluster has one range for each IP family, so the rest of a longer list is not compared.
const FAMILIES: usize = 2;

pub fn check(settings: &Settings) -> Vec<Fault> {
    let mut faults = Vec::from_iter(dns_address(settings));
    for (key, other_key) in [
        (SERVICE_CLUSTER_IP_RANGE, CLUSTER_IP_RANGE),
        (MASTER_IP_RANGE, CLUSTER_IP_RANGE),
        (MASTER_IP_RANGE, SERVICE_CLUSTER_IP_RANGE),
    ] {
        for range in settings[key].iter().take(FAMILIES) {
            let others = settings[other_key].iter().take(FAMILIES);
            for other in others.filter(|other| range.contains(*other) || other.contains(range)) {
                // The controller manager steps around Services' addresses, as long as some are left for pods.
                let leaves_nothing = key.name == SERVICE_CLUSTER_IP_RANGE.name && range.contains(other);
                let cause = format!("{range} overlaps {other} of {}", other_key.name);
                let fault = settings.fault(key.name, cause, "choose ranges that have no address in common");
                faults.push(error_if(leaves_nothing && settings.is_master(), fault));
            }
        }
    }
    faults
}

fn dns_address(settings: &Settings) -> Option<Fault> {
    let (text, ranges) = (settings.given(DNS_SERVER_IP)?, settings.given(SERVICE_CLUSTER_IP_RANGE)?);
    // Without the addon, the address may be that of any resolver.
    if settings.given(ENABLE_CLUSTER_DNS) == Some(&false) || text.is_empty() || ranges.is_empty() {
        return None;
    }
    let address = text.parse::<IpAddr>().ok();
    if address.is_some_and(|address| ranges.iter().any(|range| range.contains(&address))) {
        return None;
    }
    let cause = format!("{text} is not in {} ({ranges}), so no Service can have it", SERVICE_CLUSTER_IP_RANGE.name);
    Some(settings.fault(DNS_SERVER_IP.name, cause, "choose an address in that range").warning())
}
