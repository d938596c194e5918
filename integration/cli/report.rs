use std::io::Read;

use crate::support::{KNOWN_TOKENS, Scratch};

fn report(machine: &Scratch) -> String {
    let file = machine.folder().join("report.tar.gz");
    machine.run(&["report", file.to_str().unwrap()]).succeeds();
    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(file).unwrap()).read_to_end(&mut archive).unwrap();
    String::from_utf8_lossy(&archive).into_owned()
}

#[test]
fn it_has_the_settings_and_none_of_their_secrets() {
    let master = Scratch::master();
    master
        .set("KUBE_PASSWORD", "MARKER-1")
        .set("KUBE_BEARER_TOKEN", "MARKER-2")
        .set("SCHEDULER_TEST_ARGS", "--v=5")
        .apply();
    master.set("KUBE_PASWORD", "MARKER-3").set("KUBE_BEARER_TOKEN", "MARKER-4");
    master.set("CUSTOM_NETD_YAML", "password: MARKER-5").set("DOWNLOAD_PROXY", "http://me:MARKER-6@127.0.0.1:9");
    let text = report(&master);
    for wanted in ["status.json", "plan.json", "SCHEDULER_TEST_ARGS: \"--v=5\"", "KUBE_PASWORD", "known_tokens.csv"] {
        assert!(text.contains(wanted), "{wanted}");
    }
    let generated = master.rows(KNOWN_TOKENS).into_iter().map(|row| row.secret);
    for secret in generated.chain(["MARKER".to_owned(), master.get("CA_KEY")[60..100].to_owned()]) {
        assert!(!text.contains(&secret), "{secret}");
    }
}

#[test]
fn a_malformed_line_is_named_by_number_and_never_quoted() {
    let master = Scratch::master();
    master.apply();
    master.set_attribute("kube-env", format!("KUBE_PASSWORD: 'MARKER'x'\n{}", master.attribute("kube-env")));
    master.run(&[]).is_refused().says("kube-env:1").never_says("MARKER");
    master.run(&["plan"]).is_refused().never_says("MARKER");
    master.run(&["status"]).exits(1).says("kube-env:1").never_says("MARKER");
    let text = report(&master);
    assert!(text.contains("kube-env:1") && !text.contains("MARKER"));
}

#[test]
fn only_a_plain_file_is_replaced() {
    let master = Scratch::master();
    let link = master.folder().join("stdout");
    std::os::unix::fs::symlink("elsewhere", &link).unwrap();
    master.run(&["report", link.to_str().unwrap()]).exits(1).says("is not a plain file");
    assert!(link.is_symlink());
}
