//! `init`: fresh metadata for a new cluster.

mod defaults;
mod env;
mod kubelet;
mod pki;
mod placement;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use env::{Env, refusal};
use serde_json::json;

use crate::format::kubeconfig;
use crate::model::{self, Machine, Release, Tokens};
use crate::settings::keys::KUBE_VERSION;
use crate::settings::{Fault, KUBE_ENV, KUBE_MASTER_CERTS, Phase, Refused, Settings, Snapshot};

/// Written last, so a folder that has it is complete.
pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";

pub struct Written {
    pub files: Vec<PathBuf>,
    /// Where nodes and the administrator reach the API server.
    pub address: String,
    pub warnings: Vec<Fault>,
}

impl Written {
    /// Whether other machines have no way to reach the master.
    pub fn is_local_only(&self) -> bool {
        self.address == defaults::LOOPBACK
    }
}

/// Writes `master/`, `node/` and the administrator's kubeconfig into `folder`. Each override is a key and its value.
pub fn write(folder: &Path, overrides: &[(String, String)]) -> Result<Written> {
    let mut env = given(overrides)?;
    let minor = defaults::fill(&mut env)?;
    let names = defaults::fill_addresses(&mut env)?;
    env.add_generated(pki::generate(&env, &names)?)?;

    let mut files = Vec::new();
    let mut warnings = Vec::<Fault>::new();
    for phase in [Phase::Master, Phase::Node] {
        let snapshot = metadata(&env, phase, minor)?;
        let settings = Settings::load(&snapshot, Some(phase))?;
        for warning in likely_refusals(&settings).into_iter().chain(settings.warnings) {
            if !warnings.iter().any(|earlier| earlier.key == warning.key) {
                warnings.push(warning);
            }
        }
        let place = folder.join(phase.to_string());
        files.extend(snapshot.attributes.into_iter().map(|(name, content)| (place.join(name), content)));
    }
    let address = env.get("KUBERNETES_MASTER_NAME").unwrap_or_default().to_owned();
    files.push((folder.join(ADMIN_KUBECONFIG), admin_kubeconfig(&env, &address)?.into()));

    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        bail!(
            "{} exists and may hold a cluster's only keys; choose another folder, or remove this one",
            path.display()
        );
    }
    for (path, content) in &files {
        write_private(path, content).with_context(|| format!("write {}", path.display()))?;
    }
    Ok(Written { files: files.into_iter().map(|(path, _)| path).collect(), address, warnings })
}

fn given(overrides: &[(String, String)]) -> Result<Env> {
    let mut env = Env::default();
    for (key, value) in overrides {
        let key = key.trim();
        let is_name = key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name, "a --set does not start with a key's name; write --set KEY=VALUE");
        if key == "KUBERNETES_MASTER" {
            return Err(refusal(key, "differs between the master and the node", "leave it out").into());
        }
        env.set(key, value);
    }
    Ok(env)
}

fn metadata(cluster: &Env, phase: Phase, minor: u32) -> Result<Snapshot> {
    let is_master = phase == Phase::Master;
    let mut env = cluster.only(|key| !kubelet::INPUTS.contains(&key) && (is_master || placement::on_node(key)));
    env.set("KUBERNETES_MASTER", is_master.to_string());
    env.default_to("KUBELET_ARGS", kubelet::arguments(cluster, phase, minor));

    let mut attributes = vec![("kubelet-config", kubelet::configuration(cluster, phase, minor)?)];
    if is_master {
        attributes.push((KUBE_MASTER_CERTS, env.only(placement::in_master_certs).to_text()?));
        env = env.only(|key| !placement::in_master_certs(key));
    }
    attributes.push((KUBE_ENV, env.to_text()?));
    let attributes = attributes.into_iter().map(|(name, text)| (name.to_owned(), text.into_bytes())).collect();
    Ok(Snapshot { attributes, ..Snapshot::default() })
}

/// Only warnings, since the real machine and its release may have what a plain one lacks.
fn likely_refusals(settings: &Settings) -> Vec<Fault> {
    let Some(version) = settings[KUBE_VERSION].clone() else { return Vec::new() };
    let (machine, tokens) = (&Machine::default(), &Tokens::default());
    let release = &Release { version, image_tags: [].into(), bundle: None };
    let outcome = model::resources(&model::Context { settings, machine, release, tokens, extra_addons: None });
    let refused = outcome.err().and_then(|error| error.downcast::<Refused>().ok());
    refused.into_iter().flat_map(|Refused(faults)| faults).map(Fault::warning).collect()
}

/// It logs in with the token, which unlike a client certificate can be revoked.
fn admin_kubeconfig(env: &Env, address: &str) -> Result<String> {
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority-data": env.get("CA_CERT")});
    let user = match env.get("KUBE_BEARER_TOKEN") {
        Some(token) => json!({"token": token}),
        None => json!({"username": env.get("KUBE_USER"), "password": env.get("KUBE_PASSWORD")}),
    };
    kubeconfig::write("admin", cluster, user)
}

fn write_private(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()
}
