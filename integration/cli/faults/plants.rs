//! Things put in the way, in a folder that others can write to. `integration/test_faults.py` has a real second user.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use nix::sys::stat::Mode;

use crate::support::{KNOWN_TOKENS, Scratch, Tree};

const LOG: &str = "/var/log/kube-apiserver.log";
const KUBECONFIG: &str = "/etc/srv/kubernetes/kube-scheduler/kubeconfig";
const TEMPORARY: &str = "/etc/srv/kubernetes/kube-scheduler/.kubeconfig.new~";

type Plant = fn(victim: &Path, place: &Path) -> std::io::Result<()>;

const PLANTS: [(&str, Plant); 5] = [
    ("a link", |victim, place| symlink(victim, place)),
    ("a hard link", |victim, place| fs::hard_link(victim, place)),
    ("a pipe", |_, place| Ok(nix::unistd::mkfifo(place, Mode::S_IRWXU)?)),
    ("a folder", |_, place| fs::create_dir_all(place.join("full"))),
    ("a file of 1 GiB", |_, place| File::create(place)?.set_len(1 << 30)),
];

#[test]
fn no_plant_reaches_another_file_or_holds_up_a_revocation() {
    let master = Scratch::master();
    master.apply();
    let (victims, kubeconfig) = (master.folder().join("victims"), master.read(KUBECONFIG));
    fs::create_dir(&victims).unwrap();
    fs::write(victims.join("file"), "precious").unwrap();
    fs::set_permissions(victims.join("file"), Permissions::from_mode(0o400)).unwrap();
    let victim = || Tree::read(&victims).0.into_values().map(|node| (node.mode, node.owner, node.content));
    let before: Vec<_> = victim().collect();

    for (number, (path, (what, plant))) in
        [LOG, KUBECONFIG, TEMPORARY].into_iter().flat_map(|path| PLANTS.map(|plant| (path, plant))).enumerate()
    {
        let place = master.path(path);
        fs::set_permissions(place.parent().unwrap(), Permissions::from_mode(0o777)).unwrap();
        // So that the run has to write there.
        fs::remove_file(master.path(KUBECONFIG)).unwrap();
        let _ = fs::remove_file(&place);
        plant(&victims.join("file"), &place).unwrap();

        let token = format!("token-{number}");
        master.set("KUBE_BEARER_TOKEN", &token).apply();
        assert_eq!(master.secrets_of(KNOWN_TOKENS, "admin"), [token], "{what} at {path}");
        assert!(victim().eq(before.iter().cloned()), "{what} at {path}");
        assert_eq!(master.read(KUBECONFIG), kubeconfig, "{what} at {path}");
        master.apply().says("nothing to change");
    }
}

#[test]
fn an_obstacle_is_planned_and_kept_under_another_name() {
    let master = Scratch::master();
    master.write(&format!("{LOG}/inside"), "kept");
    master.run(&["plan"]).succeeds().says(&format!("obstacle {LOG}"));
    master.apply().says("moved aside");
    assert!(master.path(LOG).is_file());
    assert!(master.tree().files().any(|(path, content)| path.ends_with(".aside~/inside") && content == b"kept"));
}

#[test]
fn a_copy_of_a_manifest_cannot_keep_the_old_pod_running() {
    const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.manifest";
    let (master, copy, own) = (Scratch::master(), format!("{MANIFEST}.bak"), "/etc/kubernetes/manifests/own.yaml");
    master.apply();
    master.write(&copy, master.read(MANIFEST)).write(own, "metadata: {name: kube-apiserver, namespace: mine}");
    master.set("KUBE_BEARER_TOKEN", "new").apply().says(&format!("{copy} was in the way"));
    assert!(!master.path(&copy).exists() && master.path(own).exists());
}

#[test]
fn closing_the_scripts_secrets_passes_over_a_hard_link() {
    let master = Scratch::master();
    master.apply();
    let (victim, folder) =
        (master.write("/victim", "precious").path("/victim"), master.path("/etc/srv/kubernetes/old"));
    fs::set_permissions(&victim, Permissions::from_mode(0o644)).unwrap();
    fs::create_dir(&folder).unwrap();
    fs::hard_link(&victim, folder.join("kubeconfig")).unwrap();
    master.apply().says("is a hard link");
    assert_eq!(victim.metadata().unwrap().permissions().mode() & 0o777, 0o644);
}
