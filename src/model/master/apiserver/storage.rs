//! How the API server reaches etcd.

use anyhow::Result;

use super::Server;
use crate::model::Context;
use crate::model::master::etcd::{EVENTS, MAIN};
use crate::model::master::etcd_tls::Tls;
use crate::settings::keys::*;

pub fn add(cx: &Context, server: &mut Server) -> Result<()> {
    let settings = cx.settings;
    let tls = Tls::of(settings)?;
    let (servers, default_overrides) = match settings.given(ETCD_SERVERS) {
        Some(servers) => (servers.to_string(), None),
        None => (
            format!("{}://127.0.0.1:{}", tls.client_scheme(), MAIN.client_port),
            Some(format!("/events#http://127.0.0.1:{}", EVENTS.client_port)),
        ),
    };
    let overrides = settings[ETCD_SERVERS_OVERRIDES].as_deref().or(default_overrides.as_deref());
    let compaction = settings[ETCD_COMPACTION_INTERVAL_SEC].as_ref().map(|seconds| format!("{seconds}s"));
    server.flags(|flags| {
        tls.apiserver_flags(flags.set("etcd-servers", servers))
            .set_if_some("etcd-servers-overrides", overrides)
            .set_if_some("storage-backend", settings[STORAGE_BACKEND].as_ref())
            .set_if_some("storage-media-type", settings[STORAGE_MEDIA_TYPE].as_ref())
            .set_if_some("etcd-compaction-interval", compaction)
    });
    Ok(())
}
