//! The API server's ports, addresses and certificates, and how it calls kubelets and aggregated servers.

use std::net::IpAddr;

use anyhow::Result;

use super::{PORT, Server};
use crate::model::{Context, Flags, paths};
use crate::settings::keys::*;

pub const SSH_FOLDER: &str = "/etc/srv/sshproxy";

pub fn add(cx: &Context, server: &mut Server) -> Result<()> {
    let (settings, release) = (cx.settings, cx.release);
    let former_addresses = former_addresses(cx)?;
    server.flags(|flags| {
        flags
            .set("secure-port", PORT)
            .when(release.before(24), |flags| {
                let closed = release.since(20) || !settings[ENABLE_APISERVER_INSECURE_PORT];
                flags.set("address", "127.0.0.1").when(closed, |flags| flags.set("insecure-port", 0))
            })
            .set("tls-cert-file", paths::pki("apiserver.crt"))
            .set("tls-private-key-file", paths::pki("apiserver.key"))
            .set_if_some(
                "tls-sni-cert-key",
                former_addresses.map(|addresses| {
                    format!("{},{}:{addresses}", paths::pki("oldapiserver.crt"), paths::pki("oldapiserver.key"))
                }),
            )
            .when(release.since(19), |flags| flags.set_if_some("tls-cipher-suites", settings.given(TLS_CIPHER_SUITES)))
            .set("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
            .set("kubelet-client-certificate", paths::pki("apiserver-client.crt"))
            .set("kubelet-client-key", paths::pki("apiserver-client.key"))
            .when(settings[APISERVER_SET_KUBELET_CA], |flags| {
                flags.set("kubelet-certificate-authority", paths::CA_BUNDLE)
            })
            .set("enable-aggregator-routing", true)
            .when(settings.is_set(REQUESTHEADER_CA_CERT), aggregation)
    });
    if let Some(address) = advertised_address(cx) {
        server.flags(|flags| flags.set("advertise-address", address));
        if release.before(22)
            && let Some(user) = &settings[PROXY_SSH_USER]
        {
            server.flags(|flags| flags.set("ssh-user", user).set("ssh-keyfile", format!("{SSH_FOLDER}/.sshkeyfile")));
        }
    }
    Ok(())
}

fn aggregation(flags: Flags) -> Flags {
    flags
        .set("requestheader-client-ca-file", paths::pki("aggr_ca.crt"))
        .set("requestheader-allowed-names", "aggregator")
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-username-headers", "X-Remote-User")
        .set("proxy-client-cert-file", paths::pki("proxy_client.crt"))
        .set("proxy-client-key-file", paths::pki("proxy_client.key"))
}

/// During an address rotation, the addresses that keep their old certificate.
fn former_addresses(cx: &Context) -> Result<Option<String>> {
    let settings = cx.settings;
    if cx.release.before(19) || !settings.is_set(OLD_MASTER_IP) {
        return Ok(None);
    }
    if !settings.is_set(OLD_MASTER_CERT) || !settings.is_set(OLD_MASTER_KEY) {
        let remedy = "set OLD_MASTER_CERT and OLD_MASTER_KEY, or remove it";
        return Err(settings.fault(OLD_MASTER_IP.name, "has no certificate to be served with", remedy).into());
    }
    let addresses = [OLD_MASTER_IP, OLD_LOAD_BALANCER_IP, OLD_PRIVATE_VIP].map(|key| settings[key].as_deref());
    Ok(Some(addresses.into_iter().flatten().collect::<Vec<_>>().join(",")))
}

/// A master that is hosted outside its nodes' project is reached at its external address.
fn advertised_address(cx: &Context) -> Option<IpAddr> {
    let settings = cx.settings;
    let hosted = [PROJECT_ID, TOKEN_URL, TOKEN_BODY, NODE_NETWORK].into_iter().all(|key| settings.is_set(key));
    let external = hosted && (cx.release.since(22) || settings.is_set(PROXY_SSH_USER));
    // Left to itself the server takes the default route's address, and a machine outside a cloud may have no such route.
    let own = cx
        .machine
        .address
        .filter(|own| !own.is_loopback() && settings[CLOUD_PROVIDER_FLAG] == Some(CloudProvider::None));
    settings[MASTER_ADVERTISE_ADDRESS].or(settings.instance.external_ip.filter(|_| external)).or(own)
}
