//! Downloads over TLS from a server on loopback, and what is shown while they last.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::FromRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::faults::master_with_addon;
use crate::install::{self, KUBELET};
use crate::support::{Run, Scratch};

const EXTRAS: &str = "/etc/kubernetes/addons/gce-extras/extras.json";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str, last_year: i32) -> ServerConfig {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 12, 31);
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        config.with_single_cert(chain, key.serialize_der().try_into().unwrap()).unwrap()
    }

    fn sound(&self) -> ServerConfig {
        self.issue("127.0.0.1", 4000)
    }

    /// The binary, on a machine that trusts this authority alone.
    fn command(&self, machine: &Scratch, args: &[&str]) -> Command {
        let file = machine.folder().join("authority.pem");
        fs::write(&file, self.0.pem()).unwrap();
        let mut command = machine.command(args);
        command.env("SSL_CERT_FILE", file);
        command
    }

    fn apply(&self, machine: &Scratch) -> Run {
        Run::of(&mut self.command(machine, &["--timeout=1s"]))
    }
}

#[derive(Clone, Default)]
struct Answer {
    /// The status, and any headers.
    head: String,
    body: Vec<u8>,
    /// Before each twentieth of the body.
    pause: Duration,
}

impl Answer {
    fn of(body: impl Into<Vec<u8>>) -> Self {
        Self { head: "200 OK".into(), body: body.into(), ..Self::default() }
    }

    fn bare(head: &str) -> Self {
        Self { head: head.into(), ..Self::default() }
    }
}

struct Server {
    url: String,
    requests: Arc<Mutex<String>>,
}

impl Server {
    fn start(config: ServerConfig, answer: Answer) -> Self {
        let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(config));
        let server = Self { url: format!("https://{}/file", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        let serve = move |stream: TcpStream| -> io::Result<()> {
            let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream));
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request)? > 0 {}
            requests.lock().unwrap().push_str(&request);
            let (stream, Answer { head, body, pause }) = (reader.get_mut(), &answer);
            write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())?;
            for part in body.chunks(body.len() / 20 + 1) {
                std::thread::sleep(*pause);
                stream.write_all(part)?;
            }
            stream.flush()
        };
        // A client that refuses the certificate hangs up.
        std::thread::spawn(move || listener.incoming().for_each(|stream| drop(stream.and_then(&serve))));
        server
    }

    fn requests(&self) -> String {
        self.requests.lock().unwrap().clone()
    }
}

fn archive(node: &Scratch) -> Answer {
    Answer::of(fs::read(node.folder().join("SERVER_BINARY_TAR")).unwrap())
}

#[test]
fn a_release_comes_over_tls_and_only_from_a_server_with_a_sound_certificate() {
    let (node, ours) = (install::node(), Authority::new("ours"));
    for (config, cause) in [
        (Authority::new("a stranger").sound(), "UnknownIssuer"),
        (ours.issue("other.example", 4000), "not valid for name"),
        (ours.issue("127.0.0.1", 2020), "expired"),
    ] {
        let server = Server::start(config, archive(&node));
        ours.apply(node.set("SERVER_BINARY_TAR_URL", &server.url)).exits(1).says(&server.url).says(cause);
        assert!(server.requests().is_empty() && !node.path(KUBELET).exists());
    }
    ours.apply(node.set("SERVER_BINARY_TAR_URL", &Server::start(ours.sound(), archive(&node)).url)).succeeds();
    assert_eq!(node.read(KUBELET), "old");
}

#[test]
fn a_redirect_is_followed_to_another_tls_server_and_not_to_a_plain_one() {
    let (node, ours) = (install::node(), Authority::new("ours"));
    let secure = Server::start(ours.sound(), archive(&node)).url;
    let by_way_of = |target: &str| {
        let server = Server::start(ours.sound(), Answer::bare(&format!("302 Found\r\nLocation: {target}")));
        ours.apply(node.set("SERVER_BINARY_TAR_URL", &server.url))
    };
    by_way_of(&secure.replace("https", "http")).exits(1).says("less safe");
    by_way_of(&secure).succeeds();
}

#[test]
fn extra_addons_follow_their_address_and_outlast_its_failure() {
    let (master, ours) = (master_with_addon(1), Authority::new("ours"));
    master.set("EXTRA_ADDONS_HEADER", "Authorization: Bearer marker-1");
    for addons in [r#"{"kind": "Secret", "data": "marker-2"}"#, r#"{"kind": "Secret", "data": "marker-3"}"#] {
        let server = Server::start(ours.sound(), Answer::of(addons));
        master.set("EXTRA_ADDONS_URL", &server.url);
        Run::of(&mut ours.command(&master, &["plan"])).succeeds().says(EXTRAS).never_says("marker-");
        ours.apply(&master).succeeds().never_says("marker-");
        assert_eq!(master.read(EXTRAS), addons);
        assert_eq!(master.path(EXTRAS).metadata().unwrap().permissions().mode() & 0o007, 0);
        assert!(server.requests().contains("authorization: Bearer marker-1\r\n"));
        ours.apply(&master).succeeds().says("nothing to change");
    }

    // The addon manager would delete the objects of a file that is gone or empty.
    let kept = master.read(EXTRAS);
    let failing = [Answer::bare("404 Not Found"), Answer::bare("503 Busy")].map(|answer| (ours.sound(), answer));
    for (config, answer) in failing.into_iter().chain([(Authority::new("a stranger").sound(), Answer::of("{}"))]) {
        master.set("EXTRA_ADDONS_URL", &Server::start(config, answer).url);
        ours.apply(&master).succeeds().says("stay as they are");
        assert_eq!(master.read(EXTRAS), kept);
    }
    ours.apply(master.unset("EXTRA_ADDONS_URL")).succeeds();
    assert!(!master.path(EXTRAS).exists());
}

/// A node whose server archive takes about this long to arrive.
fn slow_node(ours: &Authority, duration: Duration) -> Scratch {
    let node = install::node();
    let server = Server::start(ours.sound(), Answer { pause: duration / 20, ..archive(&node) });
    node.set("SERVER_BINARY_TAR_URL", &server.url);
    node
}

#[test]
fn without_a_terminal_progress_is_a_line_every_few_seconds() {
    let ours = Authority::new("ours");
    let node = slow_node(&ours, Duration::from_secs(6));
    Run::of(&mut ours.command(&node, &[]))
        .succeeds()
        .says("downloading server: ")
        .says(" of 3.00 KiB")
        .never_says("\x1b");
}

/// All that a run writes to a terminal.
fn on_a_terminal(mut command: Command) -> String {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: openpty fills in two new descriptors, which nothing else owns. Unlike them, their copies close at exec.
    let [mut screen, terminal] = unsafe {
        assert_eq!(nix::libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        [screen, terminal].map(|descriptor| File::from_raw_fd(descriptor).try_clone().unwrap())
    };
    let mut child = command.env("TERM", "xterm").stderr(terminal).spawn().unwrap();
    drop(command);
    let mut written = Vec::new();
    // A terminal that is closed ends with an error.
    let _ = screen.read_to_end(&mut written);
    let written = String::from_utf8(written).unwrap();
    assert!(child.wait().unwrap().success(), "{written}");
    written
}

#[test]
fn on_a_terminal_progress_is_a_bar() {
    let ours = Authority::new("ours");
    let node = slow_node(&ours, Duration::from_secs(1));
    let written = on_a_terminal(ours.command(&node, &[]));
    let is_partly_full = |line: &str| line.contains("server") && line.contains("█░") && line.contains("/3.00 KiB");
    assert!(written.split('\r').any(is_partly_full), "{written:?}");
}

/// A line that is written after a bar counts as part of it, and is wiped when the bars are drawn again.
#[test]
fn a_log_line_is_written_above_the_bars() {
    let ours = Authority::new("ours");
    let node = slow_node(&ours, Duration::from_secs(2));
    let plugins = Answer::of(fs::read(node.folder().join("CNI_TAR")).unwrap());
    node.set("KUBE_VERSION", "v1.33.1");
    node.set("CNI_TAR_URL", &Server::start(ours.sound(), Answer { pause: Duration::from_millis(30), ..plugins }).url);
    let written = on_a_terminal(ours.command(&node, &[]));
    let line = written.split('\r').find(|line| line.contains("downloaded cni-plugins")).unwrap();
    assert!(!line.contains("KiB"), "{line:?}");
}
