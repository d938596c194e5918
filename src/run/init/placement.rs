//! Which attribute a key belongs in.

use super::pki;
use crate::settings::keys;

/// All that a node may hold of the cluster's certificates and secrets. Any pod on it can read its metadata.
const NODE_CREDENTIALS: &[&str] = &[
    "CA_CERT",
    "CA_CERT_BUNDLE",
    "KUBELET_CERT",
    "KUBELET_KEY",
    "KUBE_PROXY_TOKEN",
    "NODE_PROBLEM_DETECTOR_TOKEN",
    "KUBERNETES_REGISTRY_PULL_THROUGH_BASIC_AUTH_TOKEN",
    "KONNECTIVITY_AGENT_CA_CERT",
    "KONNECTIVITY_AGENT_CLIENT_CERT",
    "KONNECTIVITY_AGENT_CLIENT_KEY",
];

/// A key with one of these in its name concerns only masters.
const MASTER_SUBJECTS: &[&str] = &[
    "ADDON_MANAGER",
    "ADMISSION",
    "APISERVER",
    "API_SERVER",
    "AUDIT",
    "AUTOSCALER",
    "CONTROLLER",
    "ENCRYPTION",
    "ETCD",
    "KONNECTIVITY_SERVER",
    "KUBE_USER",
    "MASTER_ADVERTISE",
    "SCHEDULER",
    "SERVICEACCOUNT",
    "STATIC_NODES",
];

/// The certificates and keys that kube-up keeps in a master's kube-env, by the start of their names.
const KUBE_ENV_PAIRS: &[&str] = &["CA_CERT", "KUBELET_", "MASTER_", "ETCD_CA_", "ETCD_PEER_"];

/// An unknown key stays with the master, since it may be a misspelled secret.
pub fn on_node(key: &str) -> bool {
    let harmless = keys::find(key).is_some_and(|spec| !spec.secret) && !pki::is_pem(key);
    NODE_CREDENTIALS.contains(&key) || (harmless && !MASTER_SUBJECTS.iter().any(|subject| key.contains(subject)))
}

pub fn in_master_certs(key: &str) -> bool {
    pki::is_pem(key) && !KUBE_ENV_PAIRS.iter().any(|start| key.starts_with(start))
}
