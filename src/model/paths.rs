//! Places that several components share.

pub const MASTER_DISK: &str = "/mnt/disks/master-pd";
pub const ETCD_DATA: &str = "/mnt/disks/master-pd/var/etcd";
/// On a master, a link to the master disk.
pub const AUTH: &str = "/etc/srv/kubernetes";
pub const PKI: &str = "/etc/srv/kubernetes/pki";
pub const CA_BUNDLE: &str = "/etc/srv/kubernetes/pki/ca-certificates.crt";
pub const KNOWN_TOKENS: &str = "/etc/srv/kubernetes/known_tokens.csv";
pub const BASIC_AUTH: &str = "/etc/srv/kubernetes/basic_auth.csv";

/// A file that [`super::pki`] writes, such as `apiserver.crt`.
pub fn pki(name: &str) -> String {
    format!("{PKI}/{name}")
}

/// The kubeconfig of a master's component.
pub fn kubeconfig(component: &str) -> String {
    format!("{AUTH}/{component}/kubeconfig")
}
