//! When the certificates on this machine expire.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::host::Root;
use crate::model::paths;

/// The kubelet renews these by itself.
const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

#[derive(Serialize)]
pub struct Certificate {
    pub path: String,
    /// Of a bundle, the latest: an old authority stays in it for a while after a rotation.
    pub expires: Timestamp,
}

pub fn find(root: &Root) -> Result<Vec<Certificate>> {
    let subfolders = root.list(paths::PKI)?.into_iter().filter(|name| !name.contains('.'));
    let subfolders = subfolders.map(|name| format!("{}/{name}", paths::PKI));
    let mut found = Vec::new();
    for folder in [paths::AUTH, paths::PKI, KUBELET_PKI].map(str::to_owned).into_iter().chain(subfolders) {
        let names = root.list(&folder).unwrap_or_default();
        for name in names.iter().filter(|name| name.ends_with(".crt") || name.ends_with("-current.pem")) {
            let path = format!("{folder}/{name}");
            found.extend(root.read(&path)?.and_then(|pem| expiry(&pem)).map(|expires| Certificate { path, expires }));
        }
    }
    Ok(found)
}

fn expiry(pem: &[u8]) -> Option<Timestamp> {
    let blocks = x509_parser::pem::Pem::iter_from_buffer(pem).map_while(Result::ok);
    let ends = blocks.filter_map(|block| Some(block.parse_x509().ok()?.validity().not_after.timestamp()));
    ends.max().map(|second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}
