//! `validate`, and the same checks before an apply.

use crate::support::Scratch;

#[test]
fn new_metadata_is_valid_and_no_machine_is_touched() {
    for machine in [Scratch::master(), Scratch::node()] {
        machine.run(&["validate"]).succeeds().says("0 errors, 0 warnings").never_says("skipped");
        assert!(machine.tree().0.is_empty());
    }
}

#[test]
fn every_fault_is_shown_at_once_with_its_key_line_and_remedy() {
    let faults = [
        ("CLUSTER_IP_RANGE", "10.64.0.0", "error"),
        ("KUBELET_ARGS", "--node-labels=team=a/b", "error"),
        ("SCHEDULER_TEST_ARGS", "--port=0", "error"),
        ("MONITORING_TOKEN", &Scratch::master().get("KUBE_BEARER_TOKEN"), "error"),
        ("EXTRA_STATIC_AUTH_COMPONENTS", "pki", "error"),
        ("DNS_SERVER_IP", "192.0.2.10", "warning"),
        ("KUBE_PASWORD", "typed", "warning"),
        ("SALT_TAR_URL", "https://example.com/salt.tar.gz", "warning"),
    ];
    let machine = Scratch::master();
    for (key, value, _) in faults {
        machine.set(key, value);
    }
    let report = machine.run(&["validate", "--json"]).is_refused().json();
    assert_eq!(report["valid"], false);
    let found = report["faults"].as_array().unwrap();
    assert_eq!(found.len(), faults.len(), "{report:#}");
    let kube_env = machine.attribute("kube-env");
    for (fault, (key, _, severity)) in found.iter().zip(faults) {
        let line = kube_env.lines().position(|line| line.starts_with(&format!("{key}:"))).unwrap() + 1;
        assert!(fault["key"] == key && fault["severity"] == severity && fault["line"] == line, "{key}: {fault}");
        assert_ne!(fault["remedy"], "");
    }
    machine.run(&["validate"]).is_refused().says("did you mean KUBE_PASSWORD?").says("5 errors, 3 warnings");
}

#[test]
fn a_misspelled_key_and_a_vendors_key_do_not_stop_the_boot() {
    let machine = Scratch::master();
    machine.set("KUBE_PASWORD", "typed").set("ACME_AGENT_MODE", "on");
    machine.apply().says("KUBE_PASWORD").says("did you mean KUBE_PASSWORD?").says("ACME_AGENT_MODE");
}

#[test]
fn a_bad_node_label_is_refused_before_anything_changes() {
    let machine = Scratch::node();
    machine.apply();
    let before = machine.tree();
    machine.set("KUBEPROXY_TEST_ARGS", "--v=4").set("KUBELET_ARGS", "--node-labels=team=a/b");
    machine.run(&[]).is_refused().says("\"team=a/b\" has a value").says("letters, digits and -._");
    machine.tree().assert_untouched_since(&before);
}

#[test]
fn without_a_stated_release_its_checks_wait_for_the_installed_one() {
    let machine = Scratch::node();
    machine.unset("KUBE_VERSION").set("KUBELET_ARGS", "--network-plugin=kubenet");
    machine.run(&["validate"]).succeeds().says("release checks were skipped");

    machine.write("/home/kubernetes/kube-docker-files/kube-proxy.docker_tag", "v1.30.1\n");
    let before = machine.tree();
    machine.run(&[]).is_refused().says("--network-plugin, which Kubernetes v1.30.1 no longer has");
    machine.tree().assert_untouched_since(&before);
}

#[test]
fn metadata_that_cannot_be_read_is_still_reported_as_json() {
    let machine = Scratch::node();
    machine.set_attribute("kube-env", "A: 'open\n");
    assert_eq!(machine.run(&["validate", "--json"]).is_refused().json()["faults"][0]["attribute"], "kube-env");
}
