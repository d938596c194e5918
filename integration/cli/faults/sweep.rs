//! Brings a fault about at one system call of a run after another, and checks the machine after each.
//!
//! A sweep samples its calls evenly. `SWEEP=all cargo test --test cli sweep -- --nocapture` takes every one.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::errno::Errno;

use super::intercept::{self, Call, Kind, Verdict};
use super::master_with_addon;
use crate::install;
use crate::support::{BASIC_AUTH, KNOWN_TOKENS, Node, Run, Scratch, Tree};

const SAMPLE: usize = 8;
const REVOKED: &str = "revoked-secret";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// From that call on.
    FullDisk,
    /// From that call on, as when the kernel remounts a disk after an error.
    ReadOnlyDisk,
    /// At that call alone, which may be a read.
    IoError,
}

const FAULTS: [Fault; 4] = [Fault::Kill, Fault::FullDisk, Fault::ReadOnlyDisk, Fault::IoError];

impl Fault {
    fn can_hit(self, call: &Call) -> bool {
        match self {
            Self::Kill | Self::ReadOnlyDisk => call.kind != Kind::Read,
            Self::FullDisk => call.kind == Kind::Grow,
            Self::IoError => true,
        }
    }

    fn verdict(self, calls_past_the_point: usize) -> Verdict {
        match self {
            Self::Kill => Verdict::Kill,
            Self::FullDisk => Verdict::Fail(Errno::ENOSPC),
            Self::ReadOnlyDisk => Verdict::Fail(Errno::EROFS),
            Self::IoError if calls_past_the_point == 0 => Verdict::Fail(Errno::EIO),
            Self::IoError => Verdict::Allow,
        }
    }
}

/// A machine whose metadata has just changed, and what one undisturbed run makes of it.
struct Change {
    name: &'static str,
    machine: Scratch,
    old: Tree,
    new: Tree,
    calls: Vec<Call>,
    /// Narrows the calls that a fault may hit.
    hits: fn(&Call) -> bool,
}

impl Change {
    fn new(name: &'static str, machine: Scratch) -> Self {
        copy(&machine, "root", "old");
        let (old, mut calls) = (lasting(&machine), Vec::new());
        let record = |call: &Call| {
            calls.push(call.clone());
            Verdict::Allow
        };
        intercept::run(machine.command(&[]), &machine.root(), record).succeeds();
        Self { name, old, new: lasting(&machine), machine, calls, hits: |_| true }
    }

    /// Gives `check` each disturbed run, and the place of its fault.
    fn sweep(&self, fault: Fault, check: impl Fn(Run, &str)) {
        let count = self.calls.iter().filter(|call| fault.can_hit(call)).count();
        self.sweep_by(fault, if std::env::var_os("SWEEP").is_some() { 1 } else { count.div_ceil(SAMPLE) }, check);
    }

    fn sweep_by(&self, fault: Fault, stride: usize, check: impl Fn(Run, &str)) {
        let can_hit = |call: &Call| fault.can_hit(call) && (self.hits)(call);
        let count = self.calls.iter().filter(|call| can_hit(call)).count();
        for point in (0..count).step_by(stride) {
            fs::remove_dir_all(self.machine.root()).unwrap();
            copy(&self.machine, "old", "root");
            let (mut seen, mut hit) = (0, None);
            let run = intercept::run(self.machine.command(&[]), &self.machine.root(), |call| {
                seen += usize::from(can_hit(call));
                if !can_hit(call) || seen <= point {
                    return Verdict::Allow;
                }
                hit.get_or_insert_with(|| call.clone());
                fault.verdict(seen - point - 1)
            });
            // Threads race to open and make the same folders, so a run may have a few calls fewer.
            let Some(hit) = hit else { continue };
            let place = format!("{}: {fault:?} at call {point}, {hit:?}\n{}", self.name, run.output());
            check(run, &place);
        }
        println!("{}: {fault:?} at {} of {count} calls", self.name, count.div_ceil(stride));
    }

    fn survives_each_fault(&self) {
        for fault in FAULTS {
            self.sweep(fault, |run, place| {
                match (fault, run.status) {
                    (Fault::Kill, None) | (_, Some(1)) => self.assert_old_or_new(place),
                    // A run may get by without the call, but then it has done all of its work.
                    (_, Some(0)) => self.assert_new(place, false),
                    (_, status) => panic!("status {status:?} after {place}"),
                }
                let next = self.machine.run(&[]);
                let is_calm = ["by hand", "damaged"].iter().all(|alarm| !next.output().contains(alarm));
                assert!(next.status == Some(0) && is_calm, "{}\nafter {place}", next.output());
                self.assert_new(place, true);
            });
        }
    }

    fn assert_old_or_new(&self, place: &str) {
        let now = lasting(&self.machine);
        for path in self.old.0.keys().filter(|path| self.new.0.contains_key(*path)) {
            assert!(now.0.contains_key(path), "{path} is missing after {place}");
        }
        // A log file is made in place, empty and private, and then given its owner.
        for (path, _) in now.files().filter(|(path, _)| !path.starts_with("/var/log/")) {
            let wholes = [&self.old, &self.new].map(|tree| tree.0.get(path));
            let is_whole = wholes.iter().flatten().any(|whole| self.same(path, &now.0[path], whole));
            assert!(is_whole || wholes.iter().all(Option::is_none), "{path} is neither old nor new after {place}");
        }
    }

    fn assert_new(&self, place: &str, without_leftovers: bool) {
        let now = lasting(&self.machine);
        for (path, wanted) in &self.new.0 {
            assert!(now.0.get(path).is_some_and(|node| self.same(path, node, wanted)), "{path} differs after {place}");
        }
        let extra: Vec<_> = now.0.keys().filter(|path| !self.new.0.contains_key(*path)).collect();
        assert!(extra.is_empty() || !without_leftovers, "{extra:?} stay after {place}");
        let Ok(tokens) = fs::read_to_string(self.machine.path(KNOWN_TOKENS)) else { return };
        for (path, content) in now.files().filter(|(path, _)| path.ends_with("kubeconfig")) {
            let token = str::from_utf8(content).unwrap().lines().find_map(|line| line.trim().strip_prefix("token: "));
            assert!(
                token.is_none_or(|token| tokens.contains(token.trim_matches('"'))),
                "{path} is stale after {place}"
            );
        }
    }

    fn same(&self, path: &str, one: &Node, other: &Node) -> bool {
        let is_first_apply = !self.old.0.keys().any(|path| path.ends_with("ledger.json"));
        let same_content = match (&one.content, &other.content) {
            // Records pass through states of their own on the way.
            (Some(one), Some(_)) if is_record(path) => serde_json::from_slice::<serde_json::Value>(one).is_ok(),
            (Some(one), Some(other)) if is_first_apply => without_random_words(one).eq(without_random_words(other)),
            (one, other) => one == other,
        };
        same_content && (one.mode, one.owner, &one.link_target) == (other.mode, other.owner, &other.link_target)
    }
}

/// Without the status of the last run, which is kept in memory on a real machine.
fn lasting(machine: &Scratch) -> Tree {
    let mut tree = machine.tree();
    tree.0.retain(|path, _| !path.starts_with("/run"));
    tree
}

fn is_record(path: &str) -> bool {
    path.ends_with(".json") && ["/configure-helper/", "/installed/"].iter().any(|folder| path.contains(folder))
}

/// Each first apply draws its own tokens and salt. YAML quotes those that look like a number.
fn without_random_words(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = content.split(|byte| b" \n\",".contains(byte)).filter(|word| !word.is_empty());
    words.map(|word| if word.len() >= 32 && word.iter().all(u8::is_ascii_hexdigit) { b"random" } else { word })
}

fn copy(machine: &Scratch, from: &str, to: &str) {
    Run::of(Command::new("cp").current_dir(machine.folder()).args(["-a", from, to])).succeeds();
}

fn credential_change() -> Change {
    let master = master_with_addon(1);
    master.set("KUBE_USER", "admin").write(KNOWN_TOKENS, "by-hand,alice,1,\"a,b\"\n");
    for key in ["KUBE_PASSWORD", "KUBE_BEARER_TOKEN", "KUBE_BOOTSTRAP_TOKEN"] {
        master.set(key, &format!("{REVOKED}-{key}"));
    }
    master.apply();
    master.set("KUBE_PASSWORD", "new-password").unset("KUBE_BEARER_TOKEN").set("KUBE_BOOTSTRAP_TOKEN", "new-token");
    Change::new("credential change", master)
}

#[test]
fn a_masters_first_apply_survives_each_fault() {
    Change::new("first apply of a master", master_with_addon(1)).survives_each_fault();
}

#[test]
fn a_credential_change_survives_each_fault() {
    credential_change().survives_each_fault();
}

#[test]
fn an_addons_removal_survives_each_fault() {
    let master = master_with_addon(3);
    master.apply();
    master.unset("ENABLE_IP_MASQ_AGENT");
    let change = Change::new("addon removal", master);
    let folder = "/etc/kubernetes/addons/ip-masq-agent";
    assert!(change.old.0.contains_key(folder) && !change.new.0.contains_key(folder));
    change.survives_each_fault();
}

#[test]
fn a_nodes_upgrade_survives_each_fault() {
    let node = install::node();
    node.apply();
    install::publish_server(&node, "v1.34.0", b"new");
    Change::new("upgrade of a node", node).survives_each_fault();
}

/// Takes every kill, since the swap is only a few calls wide.
#[test]
fn a_kill_during_the_swap_is_finished_with_no_mirror_and_leaves_no_mixed_release() {
    let node = install::node();
    node.apply();
    install::publish_server(&node, "v1.34.0", b"new");
    let mut change = Change::new("swap of a release", node);
    change.hits = |call| call.kind == Kind::Rename;
    let (node, halfway) = (&change.machine, std::cell::Cell::new(0));
    let tag = "/home/kubernetes/kube-docker-files/kube-proxy.docker_tag";
    let swapped = || [node.read(install::KUBELET) == "new", node.read(tag) == "v1.34.0"];
    let (archive, away) = (node.folder().join("SERVER_BINARY_TAR"), node.folder().join("away"));
    change.sweep_by(Fault::Kill, 1, |_, place| {
        let after_the_kill = swapped();
        halfway.set(halfway.get() + usize::from(after_the_kill[0] != after_the_kill[1]));
        fs::rename(&archive, &away).unwrap();
        let next = node.run(&[]);
        fs::rename(&away, &archive).unwrap();
        if after_the_kill.contains(&true) || next.status == Some(0) {
            next.succeeds();
            change.assert_new(place, true);
        } else {
            assert_eq!(swapped(), [false, false], "after {place}");
        }
    });
    assert!(halfway.get() > 0);
}

/// The run after the kill cannot read its metadata, and so falls back on the stored settings.
#[test]
fn a_revoked_secret_never_comes_back() {
    let change = credential_change();
    let master = &change.machine;
    let kube_env = master.attribute("kube-env");
    let revoked = || [KNOWN_TOKENS, BASIC_AUTH].map(|path| master.read(path).contains(REVOKED));
    change.sweep(Fault::Kill, |_, place| {
        let has_begun = revoked().contains(&false);
        master.set_attribute("kube-env", "").run(&[]).is_refused().says("LAST GOOD SETTINGS");
        assert!(!has_begun || revoked() == [false, false], "a secret lives on after {place}");
        master.set_attribute("kube-env", &kube_env);
    });
}

/// What a power cut needs: content is on the disk before its name, and the name before the run ends.
#[test]
fn each_rename_lies_between_a_sync_of_its_file_and_one_of_its_folder() {
    for change in [Change::new("first apply of a master", master_with_addon(1)), credential_change()] {
        let (mut unsynced_files, mut unsynced_folders, mut renames) = (BTreeSet::new(), BTreeSet::new(), 0);
        let volatile = change.machine.root().canonicalize().unwrap().join("run");
        for Call { kind, path } in change.calls.iter().filter(|call| !call.path.starts_with(&volatile)) {
            let is_link = || {
                change.new.0.iter().any(|(name, node)| {
                    let name = name.rsplit('/').next().unwrap();
                    node.link_target.is_some() && path.ends_with(format!(".{name}.new~"))
                })
            };
            match kind {
                Kind::Grow if !is_link() => drop(unsynced_files.insert(path.as_path())),
                Kind::Sync => drop((unsynced_files.remove(path.as_path()), unsynced_folders.remove(path.as_path()))),
                Kind::Rename => {
                    assert!(!unsynced_files.contains(path.as_path()), "{path:?} is renamed before its sync");
                    unsynced_folders.insert(path.parent().unwrap());
                    renames += 1;
                }
                _ => {}
            }
        }
        assert!(renames > 3 && unsynced_folders.is_empty(), "{renames} renames; not synced: {unsynced_folders:?}");
    }
}
