//! The password and token files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{BASIC_AUTH, KNOWN_TOKENS, Row, Scratch};

const BY_HAND: &str = "alices-secret,alice,1000,\"dev,ops\"\n";
const SCHEDULER: &str = "system:kube-scheduler";

fn applied() -> Scratch {
    let machine = Scratch::master();
    machine.apply();
    machine
}

fn append(machine: &Scratch, path: &str, text: &str) {
    machine.write(path, machine.read(path) + text);
}

fn users(machine: &Scratch, path: &str) -> Vec<String> {
    machine.rows(path).into_iter().map(|row| row.user).collect()
}

fn token_in_kubeconfig(machine: &Scratch, component: &str) -> String {
    let kubeconfig = machine.document(&format!("/etc/srv/kubernetes/{component}/kubeconfig"));
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

#[test]
fn a_new_token_replaces_the_old_and_restarts_only_the_api_server() {
    let machine = applied();
    let old = machine.get("KUBE_BEARER_TOKEN");
    assert_eq!(machine.set("KUBE_BEARER_TOKEN", "new").apply_and_list_restarts(), ["kube-apiserver"]);
    assert_eq!(machine.secrets_of(KNOWN_TOKENS, "admin"), ["new"]);
    assert!(!machine.tree().files().any(|(_, content)| String::from_utf8_lossy(content).contains(&old)));
}

#[test]
fn a_new_password_restarts_the_api_server_only_on_a_release_that_reads_it() {
    for (release, restarts) in [("v1.18.8", &["kube-apiserver"][..]), ("v1.34.3", &[])] {
        let machine = Scratch::master();
        let output = machine.set("KUBE_VERSION", release).apply().output();
        assert_eq!(output.contains("KUBE_PASSWORD has no effect"), restarts.is_empty(), "{output}");
        assert_eq!(machine.pod("kube-apiserver").to_string().contains("--basic-auth-file"), !restarts.is_empty());
        assert_eq!(machine.set("KUBE_PASSWORD", "new").apply_and_list_restarts(), restarts);
        assert_eq!(machine.read(BASIC_AUTH), "new,admin,admin,system:masters\n");
    }
}

#[test]
fn ten_runs_keep_every_token_and_a_row_added_by_hand() {
    let machine = applied();
    append(&machine, KNOWN_TOKENS, BY_HAND);
    let before = machine.read(KNOWN_TOKENS);
    (0..10).for_each(|_| drop(machine.apply()));
    assert_eq!(machine.read(KNOWN_TOKENS), before);
    assert_eq!(BTreeSet::from_iter(users(&machine, KNOWN_TOKENS)).len(), before.lines().count());
    for component in ["kube-scheduler", "kube-controller-manager"] {
        let rows = machine.secrets_of(KNOWN_TOKENS, &format!("system:{component}"));
        assert_eq!(rows, [token_in_kubeconfig(&machine, component)]);
    }
}

#[test]
fn generated_tokens_outlive_the_boot_disk() {
    let machine = applied();
    let before = machine.read(KNOWN_TOKENS);
    ["/etc", "/var", "/home"].iter().for_each(|folder| fs::remove_dir_all(machine.path(folder)).unwrap());
    machine.apply();
    assert_eq!(machine.read(KNOWN_TOKENS), before);
}

#[test]
fn a_user_that_metadata_no_longer_names_loses_access() {
    let machine = applied();
    append(&machine, BASIC_AUTH, BY_HAND);
    machine.set("KUBE_USER", "root2").apply();
    assert_eq!(users(&machine, BASIC_AUTH), ["root2", "alice"]);
    machine.unset("KUBE_USER").unset("KUBE_PASSWORD").apply();
    assert_eq!(machine.read(BASIC_AUTH), BY_HAND);
}

#[test]
fn a_token_leaves_the_file_with_its_key_or_its_component() {
    let machine = Scratch::master();
    machine.set("ENABLE_MONITORING_TOKEN", "true").set("EXTRA_STATIC_AUTH_COMPONENTS", "backup");
    machine.set("KUBE_BOOTSTRAP_TOKEN", "given").apply();
    let leaving = ["admin", "system:kube-proxy", "system:monitoring", "system:backup"];
    assert!(leaving.iter().all(|user| machine.secrets_of(KNOWN_TOKENS, user).len() == 1));

    machine.unset("KUBE_BEARER_TOKEN").unset("KUBE_PROXY_TOKEN").unset("KUBE_BOOTSTRAP_TOKEN");
    machine.unset("ENABLE_MONITORING_TOKEN").unset("EXTRA_STATIC_AUTH_COMPONENTS").apply();
    assert!(leaving.iter().all(|user| machine.secrets_of(KNOWN_TOKENS, user).is_empty()));
    assert!(machine.rows(KNOWN_TOKENS).iter().all(|row| row.secret != "given"));
    assert!(!machine.path("/etc/srv/kubernetes/backup/kubeconfig").exists());
}

#[test]
fn rows_that_piled_up_shrink_to_the_last_one_of_each_user() {
    let (machine, disk) = (Scratch::master(), "/mnt/disks/master-pd/srv/kubernetes");
    let boot = |n| format!("admin{n},admin,admin,system:masters\nboot{n},{SCHEDULER},uid:{SCHEDULER}\n");
    machine.write(&format!("{disk}/known_tokens.csv"), boot(1) + BY_HAND + &boot(2) + &boot(3));
    machine.write(&format!("{disk}/basic_auth.csv"), format!("oldest,former,admin\nold,admin,admin,a\n{BY_HAND}"));
    fs::set_permissions(machine.path("/mnt/disks/master-pd"), fs::Permissions::from_mode(0o777)).unwrap();
    machine.apply();

    assert_eq!(machine.secrets_of(KNOWN_TOKENS, "admin"), [machine.get("KUBE_BEARER_TOKEN")]);
    assert_eq!(machine.secrets_of(KNOWN_TOKENS, SCHEDULER), ["boot3"]);
    assert_eq!(token_in_kubeconfig(&machine, "kube-scheduler"), "boot3");
    assert!(machine.read(KNOWN_TOKENS).ends_with(BY_HAND));
    assert_eq!(
        machine.read(BASIC_AUTH),
        format!("{},admin,admin,system:masters\n{BY_HAND}", machine.get("KUBE_PASSWORD"))
    );
    for (path, node) in machine.tree().0.iter().filter(|(path, _)| disk.starts_with(*path)) {
        assert_eq!(node.mode & 0o022, 0, "{path}");
    }
}

#[test]
fn other_users_rows_go_when_metadata_clobbers() {
    let machine = applied();
    let before = [KNOWN_TOKENS, BASIC_AUTH].map(|path| machine.read(path));
    [KNOWN_TOKENS, BASIC_AUTH].iter().for_each(|path| append(&machine, path, BY_HAND));
    machine.set("METADATA_CLOBBERS_CONFIG", "true").apply();
    assert_eq!([KNOWN_TOKENS, BASIC_AUTH].map(|path| machine.read(path)), before);
}

#[test]
fn a_user_name_is_plain_and_a_secret_is_anything_but_control_characters() {
    let machine = Scratch::master();
    for (key, value) in [("KUBE_USER", "a,b"), ("KUBE_PASSWORD", "a\nb,c,d"), ("KUBE_BEARER_TOKEN", "a\tb")] {
        Scratch::master().set(key, value).run(&[]).is_refused().says(key);
    }
    for secret in ["#first", " a \"b\", c ", "ünï\\$(x)"] {
        machine.set("KUBE_USER", "a.b-c_d@e").set("KUBE_PASSWORD", secret).set("KUBE_BEARER_TOKEN", secret).apply();
        assert_eq!(machine.secrets_of(BASIC_AUTH, "a.b-c_d@e"), [secret]);
        assert_eq!(machine.secrets_of(KNOWN_TOKENS, "admin"), [secret]);
        machine.apply().says("nothing to change").never_says("damaged");
    }
}

#[test]
fn unsound_lines_are_dropped_and_reported_and_a_private_copy_is_kept() {
    let machine = applied();
    let sound = machine.read(KNOWN_TOKENS);
    for line in ["\0".repeat(4096).as_str(), "half,row", "#hidden,eve,1", ",eve,1", "to\"ken,eve,1"] {
        let damaged = format!("{sound}{line}\n{BY_HAND}");
        machine.write(KNOWN_TOKENS, &damaged).apply().says(&format!("line {}", sound.lines().count() + 1));
        assert_eq!(machine.read(KNOWN_TOKENS), format!("{sound}{BY_HAND}"), "{line:?}");
        let tree = machine.tree();
        let copy = tree.0.values().find(|node| node.content.as_deref() == Some(damaged.as_bytes()));
        assert_eq!(copy.unwrap().mode & 0o077, 0);
    }
}

#[test]
fn a_file_of_nothing_but_nul_bytes_is_rebuilt() {
    let machine = applied();
    let before = users(&machine, KNOWN_TOKENS);
    machine.write(KNOWN_TOKENS, [0; 4096]).apply().says("set aside");
    assert_eq!(users(&machine, KNOWN_TOKENS), before);
    assert_eq!(machine.secrets_of(KNOWN_TOKENS, SCHEDULER), [token_in_kubeconfig(&machine, "kube-scheduler")]);
}

#[test]
fn a_file_saved_by_any_editor_loses_no_row() {
    let machine = applied();
    for path in [KNOWN_TOKENS, BASIC_AUTH] {
        append(&machine, path, &format!("{BY_HAND}\"b,ob\",bob,1001\n"));
        let (clean, rows): (_, Vec<Row>) = (machine.read(path), machine.rows(path));
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.into_bytes(), utf16, clean.replace('\n', "\n\n  \n").into(), clean.trim_end().into()] {
            machine.write(path, saved).apply().never_says("damaged");
            assert_eq!(machine.rows(path), rows);
        }
    }
}
