//! The cluster's DNS, its autoscaler, and the cache on each node.

use super::addon::FOLDER;
use super::{Addon, Edit, monitoring};
use crate::model::Context;
use crate::settings::keys::*;

pub fn addons(cx: &Context) -> Vec<Addon> {
    let settings = cx.settings;
    if !settings[ENABLE_CLUSTER_DNS] {
        return Vec::new();
    }
    let (domain, address) = (&*settings[DNS_DOMAIN], &*settings[DNS_SERVER_IP]);
    let values = [("dns_domain", domain), ("dns_server", address), ("dns_memory_limit", &settings[DNS_MEMORY_LIMIT])];
    let server = values.iter().fold(Edit::default(), |edit, (name, value)| match cx.release.since(19) {
        // At some point these markers lost their braces.
        true => edit.marker(name, value).word(name, value),
        false => edit.marker(name, value),
    });
    let (deployment, server) = if settings[CLUSTER_DNS_CORE_DNS] {
        let server = server.marker("service_cluster_ip_range", &settings[SERVICE_CLUSTER_IP_RANGE].to_string());
        ("Deployment/coredns", first("dns/coredns").edit("coredns.yaml", server))
    } else {
        let server = match &settings[CUSTOM_KUBE_DNS_YAML] {
            Some(custom) => monitoring::sidecar(cx, server.custom(Some(custom))),
            None => server,
        };
        ("Deployment/kube-dns", first("dns/kube-dns").edit("kube-dns.yaml", server))
    };

    let mut addons = vec![server];
    if settings[ENABLE_DNS_HORIZONTAL_AUTOSCALER] {
        let target = Edit::default().marker(".Target", deployment);
        addons.push(Addon::new("dns-horizontal-autoscaler").edit("dns-horizontal-autoscaler.yaml", target));
    }
    if settings[ENABLE_NODELOCAL_DNS] {
        // The cache fills its other markers itself.
        let cache = Edit::default()
            .custom(settings[CUSTOM_NODELOCAL_DNS_YAML].as_ref())
            .word("__PILLAR__DNS__DOMAIN__", domain)
            .word("__PILLAR__DNS__SERVER__", address)
            .word("__PILLAR__LOCAL__DNS__", &settings[LOCAL_DNS_IP]);
        addons.push(first("dns/nodelocaldns").edit("nodelocaldns.yaml", cache));
    }
    addons
}

/// Addons are applied in name order, and no other Service may take the address of DNS.
fn first(folder: &'static str) -> Addon {
    Addon::new(folder).at(format!("{FOLDER}/0-{folder}"))
}
