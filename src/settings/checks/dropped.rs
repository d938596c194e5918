//! Flags, feature gates and admission plugins that a release no longer has. Any of them stops a program at its start.

use Program::*;

use super::{gates, kubelet};
use crate::format::flags::flags;
use crate::settings::keys::*;
use crate::settings::value::Words;
use crate::settings::{Fault, Key, Settings, Version};

#[derive(Clone, Copy, PartialEq)]
enum Program {
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    Proxy,
}

const ARGUMENTS: [(Key<Words>, Program); 10] = [
    (APISERVER_TEST_ARGS, ApiServer),
    (API_SERVER_TEST_LOG_LEVEL, ApiServer),
    (CONTROLLER_MANAGER_TEST_ARGS, ControllerManager),
    (KUBE_CONTROLLER_MANAGER_TEST_ARGS, ControllerManager),
    (CONTROLLER_MANAGER_TEST_LOG_LEVEL, ControllerManager),
    (SCHEDULER_TEST_ARGS, Scheduler),
    (SCHEDULER_TEST_LOG_LEVEL, Scheduler),
    (KUBELET_ARGS, Kubelet),
    (KUBEPROXY_TEST_ARGS, Proxy),
    (KUBEPROXY_TEST_LOG_LEVEL, Proxy),
];

const ALL: &[Program] = &[ApiServer, ControllerManager, Scheduler, Kubelet, Proxy];
const REMOVE: &str = "remove it";
const EXTERNAL: &str = "write external, and run that cloud's controller manager";

/// Programs, flags, a minor release from which on they are refused, and the remedy.
/// `name=value` stands for one value, which may be an item of a list.
#[rustfmt::skip]
const FLAGS: &[(&[Program], &str, u32, &str)] = &[
    (&[Proxy], "resource-container", 16, REMOVE),
    (&[Kubelet], "api-servers require-kubeconfig", 18, "use --kubeconfig"),
    (&[Kubelet], "babysit-daemons cadvisor-port allow-privileged", 18, REMOVE),
    (&[ApiServer], "etcd-quorum-read", 18, REMOVE),
    (&[ApiServer], "basic-auth-file", 19, "log in with a token or a certificate"),
    (&[ApiServer], "ssh-user ssh-keyfile", 22, "use konnectivity"),
    (&[ApiServer], "kubelet-https", 22, REMOVE),
    (&[Scheduler], "algorithm-provider", 22, "use KUBE_SCHEDULER_CONFIG"),
    (&[Scheduler], "policy-config-file policy-configmap use-legacy-policy-config", 23, "use KUBE_SCHEDULER_CONFIG"),
    (&[ApiServer], "insecure-port address insecure-bind-address target-ram-mb", 24, REMOVE),
    (&[ApiServer], "experimental-encryption-provider-config", 24, "use --encryption-provider-config"),
    (&[ControllerManager, Scheduler], "port address", 24, "use --secure-port and --bind-address"),
    (&[Kubelet], "network-plugin cni-bin-dir non-masquerade-cidr", 24, "remove it, since the runtime sets up the network"),
    (&[Kubelet], "dynamic-config-dir experimental-check-node-capabilities-before-mount", 24, REMOVE),
    (&[Kubelet], "container-runtime=docker", 24, "use containerd"),
    (&[ApiServer], "service-account-api-audiences", 25, "use --api-audiences"),
    (&[ApiServer], "enable-admission-plugins=PodSecurityPolicy", 25, "move to Pod Security admission"),
    (&[ControllerManager], "experimental-cluster-signing-duration", 25, "use --cluster-signing-duration"),
    (&[Kubelet], "experimental-kernel-memcg-notification", 25, "use --kernel-memcg-notification"),
    (ALL, "logtostderr alsologtostderr stderrthreshold log-file log-file-max-size log-dir", 26, REMOVE),
    (ALL, "add-dir-header log-backtrace-at one-output skip-headers skip-log-headers", 26, REMOVE),
    (&[Kubelet], "container-runtime", 27, "keep only --container-runtime-endpoint"),
    (&[ControllerManager], "pod-eviction-timeout", 29, "use the pods' tolerationSeconds"),
    (&[Kubelet], "cloud-provider=openstack", 26, EXTERNAL),
    (&[Kubelet], "cloud-provider=aws", 27, EXTERNAL),
    (&[Kubelet], "cloud-provider=azure cloud-provider=vsphere", 30, EXTERNAL),
    (&[Kubelet], "cloud-provider=gce", 31, EXTERNAL),
    (&[ApiServer], "enable-admission-plugins=PersistentVolumeLabel", 31, REMOVE),
    (&[ApiServer], "cloud-provider cloud-config", 33, REMOVE),
    (&[Kubelet], "cloud-config", 34, REMOVE),
    (&[Kubelet], "register-schedulable", 34, "use --register-with-taints"),
    (&[Kubelet], "pod-infra-container-image", 35, "use CONTAINERD_INFRA_CONTAINER"),
];

pub fn check(settings: &Settings, version: &Version) -> Vec<Fault> {
    let mut faults = Vec::new();
    let cause = |what: String| format!("has {what}, which Kubernetes {version} no longer has");
    let gate_fault = |key: &str, gate: &str| {
        let name = gate.split('=').next()?.trim();
        gates::is_dropped(name, version).then(|| settings.fault(key, cause(format!("the feature gate {name}")), REMOVE))
    };
    for (key, program) in ARGUMENTS.into_iter().filter(|&(_, program)| is_configured_here(settings, program)) {
        for (name, value) in flags(&settings.peek(key)[..]) {
            if let Some((flag, remedy)) = dropped_flag(program, &name, value, version) {
                faults.push(settings.fault(key.name, cause(format!("--{flag}")), remedy));
            } else if name == "feature-gates" {
                faults.extend(value.split(',').filter_map(|gate| gate_fault(key.name, gate)));
            }
        }
    }
    if settings.is_master() || is_configured_here(settings, Proxy) {
        faults.extend(settings.peek(FEATURE_GATES).iter().filter_map(|gate| gate_fault(FEATURE_GATES.name, gate)));
    }
    // Most configurations have no gates, and need no second parse.
    let has_gates = settings.attribute(kubelet::CONFIG).is_some_and(|text| text.contains("featureGates"));
    let config = has_gates.then(|| kubelet::config(settings).ok()).flatten().unwrap_or_default();
    let gates = config["featureGates"].as_object().into_iter().flat_map(|gates| gates.keys());
    let in_config = gates.filter_map(|gate| gate_fault("featureGates", gate));
    faults.extend(in_config.map(|fault| Fault { attribute: kubelet::CONFIG.to_owned(), line: None, ..fault }));
    faults
}

fn is_configured_here(settings: &Settings, program: Program) -> bool {
    match program {
        Kubelet => true,
        // A master writes the DaemonSet, and a node its own pod.
        Proxy => !settings.peek(KUBE_PROXY_DISABLE) && *settings.peek(KUBE_PROXY_DAEMONSET) == settings.is_master(),
        ApiServer | ControllerManager | Scheduler => settings.is_master(),
    }
}

fn dropped_flag(program: Program, name: &str, value: &str, version: &Version) -> Option<(&'static str, &'static str)> {
    if program == ApiServer && name == "insecure-port" && value != "0" && (20..24).contains(&version.minor) {
        return Some(("insecure-port above 0", REMOVE));
    }
    let matches = |flag: &&str| match flag.split_once('=') {
        Some((flag, wanted)) => flag == name && value.split(',').any(|item| item == wanted),
        None => *flag == name,
    };
    let mut gone =
        FLAGS.iter().filter(|(programs, _, minor, _)| programs.contains(&program) && version.minor >= *minor);
    gone.find_map(|&(_, flags, _, remedy)| Some((flags.split(' ').find(matches)?, remedy)))
}
