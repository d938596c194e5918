//! How much work the API server takes on, and for how long.

use anyhow::Result;

use super::Server;
use crate::model::Context;
use crate::settings::keys::*;

const MEGABYTES_PER_NODE: u64 = 60;

pub fn add(cx: &Context, server: &mut Server) -> Result<()> {
    let (settings, release) = (cx.settings, cx.release);
    let timeout = settings[KUBE_APISERVER_REQUEST_TIMEOUT_SEC].as_ref().map(|seconds| format!("{seconds}s"));
    server.flags(|flags| {
        flags
            .set_if_some("request-timeout", timeout)
            .set_if_some("min-request-timeout", settings[KUBE_APISERVER_REQUEST_TIMEOUT])
    });

    let Some(nodes) = settings[NUM_NODES] else { return Ok(()) };
    let (reads, writes) = match nodes {
        ..=500 => (None, None),
        501..=3000 => (Some(1500), Some(500)),
        3001.. => (Some(3000), Some(1000)),
    };
    let memory = release.before(24).then_some(u64::from(nodes) * MEGABYTES_PER_NODE);
    for (name, value) in
        [("max-requests-inflight", reads), ("max-mutating-requests-inflight", writes), ("target-ram-mb", memory)]
    {
        // From 1.19, the scripts let `APISERVER_TEST_ARGS` win.
        let yields = release.since(19) && server.args.has(name);
        server.flags(|flags| flags.set_if_some(name, value.filter(|_| !yields)));
    }
    Ok(())
}
