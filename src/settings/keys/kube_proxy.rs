use crate::settings::value::*;

keys! { "kube-proxy":
    /// Runs kube-proxy as an addon, and not as a static pod on each node.
    KUBE_PROXY_DAEMONSET: bool;
    /// Runs no kube-proxy at all.
    KUBE_PROXY_DISABLE: bool, releases("1.19 and later");
    /// `iptables`, `ipvs` or, from 1.29, `nftables`. Any other word leaves the choice to `KUBEPROXY_TEST_ARGS`.
    KUBE_PROXY_MODE: Word = "iptables";
    /// How kube-proxy tells traffic from the node's own pods.
    DETECT_LOCAL_MODE: Option<Word>, releases("1.19 and later");
    /// Its verbosity argument.
    KUBEPROXY_TEST_LOG_LEVEL: Words = "--v=2";
    /// More arguments for it.
    KUBEPROXY_TEST_ARGS: Words;
    /// The CPU request of its pod.
    KUBE_PROXY_CPU_REQUEST: Word = "100m", releases("1.23 and later");
    /// The memory request of its pod, where the release's template has one.
    KUBE_PROXY_MEMORY_REQUEST: Word = "50Mi";
    /// The DaemonSet, in place of the release's. Its markers are filled.
    CUSTOM_KUBE_PROXY_YAML: Option<Document>;
}
