use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::process::Child;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{KNOWN_TOKENS, Scratch};

/// Far longer than anything takes; speed is the benchmark's subject.
const PATIENCE: Duration = Duration::from_secs(60);

struct Watched {
    watcher: Child,
    machine: Scratch,
    systemd: UnixDatagram,
}

impl Watched {
    fn start(args: &[&str]) -> Self {
        let machine = Scratch::master();
        let socket = machine.folder().join("notify");
        let systemd = UnixDatagram::bind(&socket).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let log = File::create(machine.folder().join("log")).unwrap();
        let watcher = machine.command(args).env("NOTIFY_SOCKET", socket).stderr(log).spawn().unwrap();
        let watched = Self { watcher, machine, systemd };
        watched.hears("READY=1");
        watched
    }

    fn hears(&self, text: &str) {
        let mut message = [0; 200];
        loop {
            let length = self.systemd.recv(&mut message).unwrap_or_else(|_| panic!("no {text} in:\n{}", self.log()));
            if String::from_utf8_lossy(&message[..length]).contains(text) {
                return;
            }
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.machine.folder().join("log")).unwrap()
    }

    fn until(&self, condition: impl Fn(&Scratch) -> bool) {
        let start = Instant::now();
        while !condition(&self.machine) {
            assert!(start.elapsed() < PATIENCE, "{}", self.log());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn until_token_is(&self, token: &str) {
        self.until(|machine| machine.secrets_of(KNOWN_TOKENS, "admin") == [token]);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = self.watcher.kill();
        let _ = self.watcher.wait();
    }
}

#[test]
fn it_follows_changes_outlives_bad_ones_and_ends_at_sigterm() {
    let mut watched = Watched::start(&["watch"]);
    watched.machine.set("KUBE_BEARER_TOKEN", "first");
    watched.until_token_is("first");
    watched.machine.set("NUM_NODES", "many");
    watched.hears("refused");
    watched.machine.unset("NUM_NODES").set("KUBE_BEARER_TOKEN", "second");
    watched.hears("converged");
    watched.until_token_is("second");
    kill(Pid::from_raw(watched.watcher.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(watched.watcher.wait().unwrap().code(), Some(0));
}

#[test]
fn a_burst_is_merged_and_its_last_value_holds() {
    let watched = Watched::start(&["watch"]);
    for number in 1..=20 {
        watched.machine.set("KUBE_BEARER_TOKEN", &format!("token-{number}"));
    }
    watched.until_token_is("token-20");
    assert!(watched.log().matches("converged").count() < 10, "{}", watched.log());
}

#[test]
fn drift_is_repaired_on_the_timer() {
    let watched = Watched::start(&["watch", "--interval", "200ms"]);
    fs::remove_file(watched.machine.path("/etc/crictl.yaml")).unwrap();
    watched.until(|machine| machine.path("/etc/crictl.yaml").exists());
}

#[test]
fn a_failed_run_is_tried_again() {
    let watched = Watched::start(&["watch"]);
    let obstacle = watched.machine.path("/etc/crictl.yaml");
    fs::remove_file(&obstacle).unwrap();
    fs::create_dir(&obstacle).unwrap();
    watched.machine.set("KUBE_BEARER_TOKEN", "later");
    watched.hears("tried again");
    fs::remove_dir(obstacle).unwrap();
    watched.until_token_is("later");
}
