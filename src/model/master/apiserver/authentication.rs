//! How the API server learns who calls: certificates, tokens, passwords and a webhook.

use anyhow::Result;

use super::{Server, webhook};
use crate::model::{Context, paths};
use crate::settings::keys::*;

const WEBHOOK: &str = "/etc/gcp_authn.config";

pub fn add(cx: &Context, server: &mut Server) -> Result<()> {
    let (settings, release) = (cx.settings, cx.release);
    let issuer = &settings[SERVICEACCOUNT_ISSUER];
    let has_password = settings.is_set(KUBE_USER) && settings.is_set(KUBE_PASSWORD);
    server.flags(|flags| {
        flags
            .set("client-ca-file", paths::CA_BUNDLE)
            .set("token-auth-file", paths::KNOWN_TOKENS)
            .when(has_password && release.before(19), |flags| flags.set("basic-auth-file", paths::BASIC_AUTH))
            .set("service-account-key-file", paths::pki("serviceaccount.crt"))
            .set("service-account-signing-key-file", paths::pki("serviceaccount.key"))
            .set("service-account-issuer", issuer)
            .set(if release.since(24) { "api-audiences" } else { "service-account-api-audiences" }, issuer)
    });
    if let Some(url) = &settings[GCP_AUTHN_URL] {
        webhook::add(cx, server, "authentication", url, ["webhookauthnconfigmount", WEBHOOK])?;
        server.flags(|flags| {
            flags
                .set("authentication-token-webhook-config-file", WEBHOOK)
                .set_if_some("authentication-token-webhook-cache-ttl", settings[GCP_AUTHN_CACHE_TTL].as_ref())
        });
    }
    Ok(())
}
