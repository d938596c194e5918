//! The default audit policy. The first rule that matches a request decides how much of it is recorded.

use serde_json::{Value, json};

use crate::model::Release;

const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const CLOUD_CONTROLLER_MANAGER: &str = "system:cloud-controller-manager";

/// The groups whose bodies may be recorded. Those of any other could hold secrets.
const BUILT_IN_GROUPS: &[&str] = &[
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "extensions",
    "metrics.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "settings.k8s.io",
    "storage.k8s.io",
];

pub fn default(release: &Release) -> Value {
    let groups = BUILT_IN_GROUPS.iter().filter(|&&group| release.before(20) || group != "settings.k8s.io");
    let built_in: Vec<_> = groups.map(|group| json!({"group": group})).collect();
    let ignored = routine_traffic().into_iter().map(|requests| rule("None", requests));
    let recorded = (bulky_writes().into_iter().map(|requests| ("Request", requests)))
        .chain([
            ("Metadata", holds_secrets(release)),
            ("Request", json!({"verbs": ["get", "list", "watch"], "resources": built_in})),
            ("RequestResponse", json!({"resources": built_in})),
            ("Metadata", json!({})),
        ])
        .map(|(level, mut requests)| {
            requests["omitStages"] = json!(["RequestReceived"]);
            rule(level, requests)
        });
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": ignored.chain(recorded).collect::<Vec<_>>()})
}

fn rule(level: &str, mut requests: Value) -> Value {
    requests["level"] = level.into();
    requests
}

fn core(resources: &[&str]) -> Value {
    json!([{"group": "", "resources": resources}])
}

/// Polling, leader election and health checks, which would drown all else.
fn routine_traffic() -> [Value; 10] {
    let by =
        |users: &[&str], verbs: &[&str], resources| json!({"users": users, "verbs": verbs, "resources": resources});
    let in_kube_system = |mut requests: Value| {
        requests["namespaces"] = json!(["kube-system"]);
        requests
    };
    let endpoint_controller = "system:serviceaccount:kube-system:endpoint-controller";
    let electors = [CONTROLLER_MANAGER, CLOUD_CONTROLLER_MANAGER, "system:kube-scheduler", endpoint_controller];
    let nodes = core(&["nodes", "nodes/status"]);
    [
        by(&["system:kube-proxy"], &["watch"], core(&["endpoints", "services", "services/status"])),
        in_kube_system(by(&["system:unsecured"], &["get"], core(&["configmaps"]))),
        by(&["kubelet"], &["get"], nodes.clone()),
        json!({"userGroups": ["system:nodes"], "verbs": ["get"], "resources": nodes}),
        in_kube_system(by(&electors, &["get", "update"], core(&["endpoints"]))),
        by(&["system:apiserver"], &["get"], core(&["namespaces", "namespaces/status", "namespaces/finalize"])),
        in_kube_system(by(&["cluster-autoscaler"], &["get", "update"], core(&["configmaps", "endpoints"]))),
        by(&[CONTROLLER_MANAGER, CLOUD_CONTROLLER_MANAGER], &["get", "list"], json!([{"group": "metrics.k8s.io"}])),
        json!({"nonResourceURLs": ["/healthz*", "/version", "/swagger*"]}),
        json!({"resources": core(&["events"])}),
    ]
}

/// Expected writes whose responses are large.
fn bulky_writes() -> [Value; 3] {
    let detector = "system:serviceaccount:kube-system:node-problem-detector";
    let (verbs, status) = (["update", "patch"], core(&["nodes/status", "pods/status"]));
    [
        json!({"users": ["kubelet", "system:node-problem-detector", detector], "verbs": verbs, "resources": status}),
        json!({"userGroups": ["system:nodes"], "verbs": verbs, "resources": status}),
        json!({"users": ["system:serviceaccount:kube-system:namespace-controller"], "verbs": ["deletecollection"]}),
    ]
}

fn holds_secrets(release: &Release) -> Value {
    // The scripts have this from 1.22, and until then log the tokens themselves.
    let token_requests = release.since(19).then_some("serviceaccounts/token");
    let in_core: Vec<_> = ["secrets", "configmaps"].into_iter().chain(token_requests).collect();
    json!({"resources": [
        {"group": "", "resources": in_core},
        {"group": "authentication.k8s.io", "resources": ["tokenreviews"]},
    ]})
}
