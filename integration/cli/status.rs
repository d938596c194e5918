use serde_json::json;

use crate::support::Scratch;

const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.manifest";

#[test]
fn a_converged_machine_is_healthy() {
    let master = Scratch::master();
    master.run(&["status"]).exits(1).says("no run has taken place");
    master.apply();
    let status = master.run(&["status", "--json"]).succeeds().json();
    assert_eq!((&status["drift"], &status["last_run"]["exit_status"]), (&json!([]), &json!(0)));
    assert!(status["last_run"]["stages"].as_array().unwrap().iter().any(|time| time["stage"] == "configure"));
    let certificates = status["certificates"].as_array().unwrap();
    let authority = certificates.iter().find(|c| c["path"] == "/etc/srv/kubernetes/pki/ca.crt").unwrap();
    assert!(authority["expires"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now());
    assert!(
        master
            .read("/run/configure-helper/configure-helper.prom")
            .contains("\nconfigure_helper_last_run_exit_status 0\n")
    );
}

#[test]
fn drift_is_shown_by_path_until_a_run_repairs_it() {
    let master = Scratch::master();
    master.apply();
    master.write(SCHEDULER, master.read(SCHEDULER).replace("--v=2", "--v=7"));
    std::fs::remove_file(master.path("/etc/crictl.yaml")).unwrap();
    let before = master.tree();
    master.run(&["status"]).exits(1).says(SCHEDULER).says("/etc/crictl.yaml");
    master.tree().assert_untouched_since(&before);
    master.apply().says("edited by hand");
    master.run(&["status"]).succeeds();
}

#[test]
fn a_refusal_shows_with_its_cause() {
    let master = Scratch::master();
    master.apply();
    master.set("NUM_NODES", "many").run(&[]).is_refused();
    master.run(&["status"]).exits(1).says("refused").says("NUM_NODES");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let master = Scratch::master();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = master.command(&["plan"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}
