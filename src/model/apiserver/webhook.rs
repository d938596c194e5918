//! The files that tell the API server where a webhook is.

use anyhow::Result;
use serde_json::{Value, json};

use super::{NAME, Server};
use crate::format::yaml;
use crate::model::{Context, Mount};
use crate::plan::File;

/// A kubeconfig for the webhook that `cluster` describes. The API server calls it as the machine's service account.
pub fn config(path: &str, purpose: &str, cluster: Value) -> Result<File> {
    let name = format!("gcp-{purpose}-server");
    let config = json!({
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": NAME, "user": {"auth-provider": {"name": "gcp"}}}],
        "contexts": [{"name": "webhook", "context": {"cluster": name, "user": NAME}}],
        "current-context": "webhook",
    });
    // A URL may hold a password.
    Ok(File::secret(path, yaml::write(&config)?))
}

/// The file and mount of an authentication or authorization webhook.
pub fn add(cx: &Context, server: &mut Server, purpose: &str, url: &str, [volume, path]: [&str; 2]) -> Result<()> {
    server.add(config(path, purpose, json!({"server": url}))?);
    let mount = Mount::new(volume, path);
    server.mounts.push(if cx.release.since(21) {
        mount.of_type("File")
    } else {
        mount.of_type("FileOrCreate").writable()
    });
    Ok(())
}
