//! Name resolution that behaves as the machine's other programs do, without the C library's loadable modules.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use reqwest::dns::{self, Addrs, Resolve, Resolving};

/// Reads its files at each use, since a booting machine may get its name servers after the first attempt.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: dns::Name) -> Resolving {
        Box::pin(async move {
            let addresses = look_up(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

async fn look_up(name: &str) -> Result<Vec<IpAddr>> {
    // Left to itself, hickory would wait for a name server's IPv6 answer about a name that the file gives for IPv4.
    let listed = listed_in(&Hosts::from_system().unwrap_or_default(), &Name::from_str_relaxed(name)?);
    if !listed.is_empty() {
        return Ok(listed);
    }
    // With no name server configured, resolv.conf(5) says to ask this machine.
    let mut resolver = TokioResolver::builder_tokio().unwrap_or_else(|_| {
        let local = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
        TokioResolver::builder_with_config(ResolverConfig::from_name_servers(vec![local]), Default::default())
    });
    resolver.options_mut().ip_strategy = LookupIpStrategy::Ipv6AndIpv4;
    Ok(resolver.build()?.lookup_ip(name).await?.iter().collect())
}

fn listed_in(hosts: &Hosts, name: &Name) -> Vec<IpAddr> {
    let found =
        [RecordType::AAAA, RecordType::A].map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), kind)));
    found.iter().flatten().flat_map(|lookup| lookup.answers()).filter_map(|record| record.data.ip_addr()).collect()
}
