//! What a service may do: no more than its program and arguments call for.

use crate::format::unit::{UnitFile, exec_line, word_list};
use crate::model::Workload;

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// The flags whose value is a place that the program writes to.
const WRITTEN: [&str; 5] = ["data-dir", "wal-dir", "cert-dir", "audit-log-path", "log-file"];
const IPTABLES_LOCK: &str = "/run/xtables.lock";
const CONNTRACK_BUCKETS: &str = "/sys/module/nf_conntrack/parameters/hashsize";

const FOR_EVERY_SERVICE: [(&str, &str); 14] = [
    ("NoNewPrivileges", "yes"),
    ("ProtectSystem", "strict"),
    // A preinstalled release is in /home.
    ("ProtectHome", "read-only"),
    ("PrivateTmp", "yes"),
    ("PrivateDevices", "yes"),
    ("ProtectControlGroups", "yes"),
    ("ProtectKernelModules", "yes"),
    ("RestrictAddressFamilies", "AF_UNIX AF_INET AF_INET6 AF_NETLINK"),
    ("RestrictNamespaces", "yes"),
    ("RestrictSUIDSGID", "yes"),
    ("LockPersonality", "yes"),
    ("SystemCallArchitectures", "native"),
    ("SystemCallFilter", "@system-service"),
    ("SystemCallErrorNumber", "EPERM"),
];

pub(super) fn confine(unit: UnitFile, workload: &Workload, user: &str) -> UnitFile {
    let is_proxy = workload.program == "kube-proxy";
    let port = workload.args.values("secure-port").last().and_then(|port| port.parse::<u16>().ok());
    let capabilities = match port {
        _ if is_proxy => "CAP_NET_ADMIN CAP_NET_RAW",
        Some(1..FIRST_UNPRIVILEGED_PORT) => "CAP_NET_BIND_SERVICE",
        _ => "",
    };
    let written = WRITTEN.iter().flat_map(|flag| workload.args.values(flag)).filter(|path| path.starts_with('/'));
    let written = written.chain(is_proxy.then_some(IPTABLES_LOCK));
    let unit = if is_proxy { lend_network_files(unit, user) } else { unit.set("ProtectKernelTunables", "yes") };
    let unit = unit
        .set("CapabilityBoundingSet", capabilities)
        .set("AmbientCapabilities", capabilities)
        // The dash lets a path be absent.
        .set_each("ReadWritePaths", written.map(|path| word_list(&[format!("-{path}")])));
    FOR_EVERY_SERVICE.iter().fold(unit, |unit, (key, value)| unit.set(key, value))
}

/// kube-proxy needs two files that only root may open. Owning them spares it the right to open any file.
fn lend_network_files(unit: UnitFile, user: &str) -> UnitFile {
    let steps: [&[&str]; 3] = [
        &["modprobe", "nf_conntrack"],
        &["touch", IPTABLES_LOCK],
        &["chown", "-f", user, IPTABLES_LOCK, CONNTRACK_BUCKETS],
    ];
    // As root and unconfined; each may fail, as it does in a container.
    unit.set_each("ExecStartPre", steps.map(|words| format!("-+{}", exec_line(words))))
}
