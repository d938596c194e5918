//! What a service may do: no more than its program and arguments call for.

use crate::format::unit::{UnitFile, exec_line, word_list};
use crate::model::Workload;
use crate::model::paths::ETCD_DATA;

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
    // etcd makes its own folder.
    let written = written.map(|path| if path.starts_with(ETCD_DATA) { ETCD_DATA } else { path });
    let written = written.chain(is_proxy.then_some(IPTABLES_LOCK));
    let unit = if is_proxy { lend_network_files(unit, user) } else { unit.set("ProtectKernelTunables", "yes") };
    let data = workload.args.values("data-dir").last();
    let unit = unit
        .set_each("ExecStartPre", data.map(|folder| take_over(folder, user)))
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
    unit.set_each("ExecStartPre", steps.map(as_root))
}

/// A pod that ran as root has left files of its own among the data, and wrote them until the moment it ended.
fn take_over(folder: &str, user: &str) -> String {
    // A file with a second name may be anyone's.
    let strays = ["find", folder, "!", "-user", user, "(", "-type", "d", "-o", "-links", "1", ")"];
    as_root(&[&strays[..], &["-execdir", "chown", "-h", user, "{}", "+"]].concat())
}

/// A step outside the sandbox. It may fail, as it does in a container or before there is any data.
fn as_root(words: &[&str]) -> String {
    format!("-+{}", exec_line(words))
}
