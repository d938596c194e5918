//! The install stage inside a whole run. Every address is a local file.

use std::fs;
use std::process::Command;

use configure_helper::format::checksum::Checksum;

use crate::support::{Run, Scratch};

pub const KUBELET: &str = "/home/kubernetes/bin/kubelet";

fn publish(machine: &Scratch, keys: &str, files: &[(&str, &[u8])]) {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, *content).unwrap();
    }
    let (archive, path) = (archive.into_inner().unwrap(), machine.folder().join(keys));
    fs::write(&path, &archive).unwrap();
    machine.set(&format!("{keys}_URL"), &format!("file://{}", path.display()));
    machine.set(&format!("{keys}_HASH"), &Checksum::sha256(&archive).to_string());
}

pub fn publish_server(machine: &Scratch, version: &str, kubelet: &[u8]) {
    let tag = ("kubernetes/server/bin/kube-proxy.docker_tag", version.as_bytes());
    publish(machine, "SERVER_BINARY_TAR", &[tag, ("kubernetes/server/bin/kubelet", kubelet)]);
}

/// A node that is to install 1.33.
pub fn node() -> Scratch {
    let node = Scratch::node();
    node.unset("KUBE_VERSION");
    for keys in ["CRICTL_TAR", "CNI_TAR", "MOUNTER_TAR"] {
        publish(&node, keys, &[(if keys == "CRICTL_TAR" { "crictl" } else { "tool" }, b"tool")]);
    }
    node.set("CNI_HASH", &node.get("CNI_TAR_HASH")).unset("CNI_TAR_HASH");
    publish_server(&node, "v1.33.1", b"old");
    node
}

#[test]
fn a_plan_names_the_downloads_and_an_apply_makes_them_once() {
    let node = node();
    let before = node.tree();
    node.run(&["plan"]).succeeds().says("download server");
    node.tree().assert_untouched_since(&before);
    node.apply().says("v1.33.1");
    assert_eq!(node.read("/home/kubernetes/bin/crictl"), "tool");
    let before = node.tree();
    node.apply().says("nothing to change");
    node.tree().assert_untouched_since(&before);
}

#[test]
fn a_release_whose_templates_fail_their_checks_is_not_swapped_in() {
    let node = node();
    node.apply();
    publish_server(&node, "v1.34.1", b"new");
    publish(&node, "KUBE_MANIFESTS_TAR", &[("kubernetes/gci-trusty/kube-proxy.manifest", b"image: {{unheard_of}}")]);
    node.run(&[]).says("unheard_of");
    assert_eq!(node.read(KUBELET), "old");
    node.unset("KUBE_MANIFESTS_TAR_URL").apply().says("v1.34.1");
    assert_eq!(node.read(KUBELET), "new");
}

/// A limit on file size fails a write halfway, as a full disk does, and needs no root.
#[test]
fn a_write_that_fails_leaves_the_old_release_and_frees_its_space() {
    let node = node();
    node.apply();
    let before = node.tree();
    publish_server(&node, "v1.34.1", &vec![1; 4 << 20]);
    let helper = node.command(&[]);
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 1024; exec "$0" "$@""#]).arg(helper.get_program());
    Run::of(limited.env_clear().args(helper.get_args())).exits(1).says("kubelet").says("free some space");
    let installed = |tree: &crate::support::Tree| -> Vec<_> {
        let files = tree.files().filter(|(path, _)| path.starts_with("/home/kubernetes"));
        files.map(|(path, content)| (path.to_owned(), content.to_vec())).collect()
    };
    assert!(installed(&node.tree()) == installed(&before));
}
