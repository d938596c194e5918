use crate::settings::value::*;

keys! { "Credentials":
    /// The administrator's name for password login.
    KUBE_USER: Option<UserName>;
    /// The administrator's password. Later releases have no password login.
    KUBE_PASSWORD: Option<Secret>, releases("1.18");
    /// The administrator's token.
    KUBE_BEARER_TOKEN: Option<Secret>;
    /// The token of kube-proxy on every node.
    KUBE_PROXY_TOKEN: Option<Secret>;
    /// The token of a standalone node problem detector.
    NODE_PROBLEM_DETECTOR_TOKEN: Option<Secret>;
    /// The token with which a master sets up its own cluster, in place of a generated one.
    KUBE_BOOTSTRAP_TOKEN: Option<Secret>;
    /// The load balancer controller's token, in place of a generated one.
    GCE_GLBC_TOKEN: Option<Secret>;
    /// The konnectivity server's token, in place of a generated one.
    KONNECTIVITY_SERVER_TOKEN: Option<Secret>;
    /// The token of `system:monitoring`, in place of a generated one.
    MONITORING_TOKEN: Option<Secret>;
    /// Generates a token for `system:monitoring`.
    ENABLE_MONITORING_TOKEN: bool;
    /// Each name gets the user `system:NAME`, a generated token and `/etc/srv/kubernetes/NAME/kubeconfig`.
    EXTRA_STATIC_AUTH_COMPONENTS: List<UserName>;
    /// Removes the rows of all other users from the password and token files.
    METADATA_CLOBBERS_CONFIG: bool;
}
