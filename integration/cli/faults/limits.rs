//! Input past each limit is refused, and huge input below it is handled, under a cap on memory and processor time.

use std::io::Write;
use std::os::unix::process::CommandExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::libc;

use super::{TEMPLATES, master_with_addon};
use crate::support::{KNOWN_TOKENS, Run, Scratch};

/// Of writable memory, thread stacks included, whether or not it is ever touched.
const MEMORY: u64 = 64 << 20;
/// For an unoptimised build. A loop over all pairs of these inputs takes minutes.
const SECONDS: u64 = 20;

fn capped(machine: &Scratch) -> Run {
    let mut command = machine.command(&[]);
    let cap = |resource, limit| {
        // SAFETY: the structure outlives the call.
        let status = unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) };
        nix::errno::Errno::result(status).map(drop)
    };
    // SAFETY: setrlimit is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(cap(libc::RLIMIT_DATA, MEMORY).and(cap(libc::RLIMIT_CPU, SECONDS))?)) };
    Run::of(&mut command)
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// Nine lines that expand to a billion items.
fn alias_bomb() -> String {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(10));
    format!("a0: &a0 x\n{}", numbered(9, level))
}

#[test]
fn settings_past_a_limit_are_refused_with_the_limit() {
    let mut zeros = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    zeros.write_all(&vec![0; 1 << 20]).unwrap();
    let gzip_bomb = BASE64_STANDARD.encode(zeros.finish().unwrap().repeat(200));
    let copies = format!("A: &a {}\n{}", "x".repeat(500_000), numbered(900, |n| format!("B{n}: *a\n")));
    let aliases = format!("A: &a x\n{}", numbered(1001, |n| format!("B{n}: *a\n")));
    for (attribute, added, cause) in [
        ("kube-env", "#".repeat(1 << 20), "limit of 1 MiB"),
        ("kube-env", copies, "limits on nesting, aliases or size"),
        ("kube-env", aliases, "limits on nesting, aliases or size"),
        ("kube-env", format!("A: {}", "[".repeat(500_000)), "flat YAML map"),
        ("kube-env", format!("CA_CERT: {gzip_bomb}"), "unpacks to more than the limit of 1 MiB"),
        ("kubelet-config", alias_bomb(), "limits on nesting, aliases or size"),
        ("kubelet-config", format!("a: {}{}", "[".repeat(65), "]".repeat(65)), "limits on nesting, aliases or size"),
        ("kubelet-config", format!("a: {}", "{a: ".repeat(200_000)), "limits on nesting, aliases or size"),
    ] {
        let node = Scratch::node();
        node.set_attribute(attribute, node.attribute(attribute) + &added);
        capped(&node).is_refused().says(attribute).says(cause);
        assert!(node.tree().0.is_empty());
    }
}

#[test]
fn a_token_file_past_a_limit_is_refused_and_stays() {
    let master = Scratch::master();
    master.write(KNOWN_TOKENS, "\n".repeat(1_000_001));
    capped(&master).exits(1).says("limit of 1000000 lines");
    let file = std::fs::File::options().write(true).open(master.path(KNOWN_TOKENS)).unwrap();
    file.set_len(1 << 30).unwrap();
    capped(&master).exits(1).says("limit of 128 MiB");
    assert_eq!(master.path(KNOWN_TOKENS).metadata().unwrap().len(), 1 << 30);
}

#[test]
fn a_hundred_thousand_token_rows_are_kept() {
    let master = Scratch::master();
    let rows = numbered(100_000, |n| format!("{n:032},user-{n},uid-{n},\"a,b\"\n"));
    master.write(KNOWN_TOKENS, &rows).set("EXTRA_STATIC_AUTH_COMPONENTS", &numbered(100, |n| format!("extra-{n},")));
    capped(&master).succeeds();
    capped(master.set("KUBE_BEARER_TOKEN", "new")).succeeds();
    assert!(master.read(KNOWN_TOKENS).ends_with(&rows));
}

#[test]
fn a_thousand_addon_files_come_and_go() {
    let master = master_with_addon(1000);
    let folder = master.path("/etc/kubernetes/addons/ip-masq-agent");
    capped(&master).succeeds();
    assert_eq!(folder.read_dir().unwrap().count(), 1000);
    capped(master.unset("ENABLE_IP_MASQ_AGENT")).succeeds();
    assert!(!folder.exists());
}

#[test]
fn huge_lists_are_handled() {
    const COUNT: usize = 20_000;
    let master = Scratch::master();
    master.set("APISERVER_TEST_ARGS", &numbered(COUNT, |n| format!("--f{n} ")));
    master.set("FEATURE_GATES", &numbered(COUNT, |n| format!("G{n}=true,")));
    master.set_attribute("kube-env", master.attribute("kube-env") + &numbered(COUNT, |n| format!("VENDOR_{n}: x\n")));
    capped(&master).succeeds();
    let manifest = master.read("/etc/kubernetes/manifests/kube-apiserver.manifest");
    assert!(manifest.contains("--f19999") && manifest.contains("G19999=true"));
}

#[test]
fn twenty_thousand_static_nodes_are_handled() {
    let master = Scratch::master();
    master
        .unset("NODE_INSTANCE_PREFIX")
        .set("STATIC_NODES", &numbered(20_000, |n| format!("pool-{n}.example.internal,")));
    capped(&master).succeeds();
    capped(&master).succeeds().says("nothing to change");
}

#[test]
fn a_template_that_is_all_markers_is_handled() {
    let master = Scratch::master();
    let text = "{{pillar['kube_docker_registry']}} ".repeat(30_000);
    let pod = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "kube-scheduler", "annotations": {"text": text}},
        "spec": {"containers": [{"name": "kube-scheduler", "image": "i", "command": ["kube-scheduler", "{{params}}"]}]},
    });
    master.write(&format!("{TEMPLATES}/kube-scheduler.manifest"), pod.to_string());
    capped(&master).succeeds();
}
