use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use secrecy::ExposeSecret;
use tokio::time::{sleep, timeout};

use super::*;
use crate::remote::stand_in::{Reply, StandIn};
use crate::settings::{Instance, Refused};

const PATIENT: Duration = Duration::from_secs(60);
const MINIMAL: &str = r#"{"attributes": {"kube-env": "A: b"}}"#;

fn attributes(kube_env: &str) -> Attributes {
    [("kube-env".to_owned(), kube_env.into())].into()
}

fn source(server: &StandIn) -> Source {
    Source::Server(server.host.clone())
}

fn watched(etag: &str, kube_env: &str) -> Reply {
    Reply::new(200, &format!("ETag: {etag}\r\n"), &format!(r#"{{"kube-env": "{kube_env}"}}"#))
}

fn faults() -> Vec<Reply> {
    vec![
        Reply::new(429, "", ""),
        Reply::new(500, "", "{}"),
        Reply::new(503, "", "<html>Service Unavailable</html>"),
        Reply::new(403, "", ""),
        Reply::Reset,
        Reply::Raw(String::new()),
        Reply::Raw("HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n{}".into()),
        Reply::Raw("HTTP/1.0 200 OK\r\n\r\n{\"attributes\": {\"kube-env\": \"A".into()),
        Reply::ok("<html>Sign in to this network</html>"),
        Reply::ok(""),
    ]
}

#[tokio::test]
async fn a_snapshot_is_one_request() {
    let server = StandIn::start([Reply::ok(
        r#"{"attributes": {"kube-env": "A: b", "ssh-keys": "k"}, "id": 18446744073709551615, "name": "m1", "new": [null],
            "networkInterfaces": [{"ip": "10.40.0.2", "accessConfigs": [{"externalIp": ""}]}],
            "disks": [{"deviceName": "master-pd", "index": 1}]}"#,
    )]);
    let snapshot = source(&server).snapshot(PATIENT).await.unwrap();
    assert_eq!(snapshot.attributes, attributes("A: b"));
    let internal_ip = Some([10, 40, 0, 2].into());
    assert_eq!(snapshot.instance, Instance { disks: vec!["master-pd".into()], internal_ip, external_ip: None });
    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert!(request.starts_with("GET /computeMetadata/v1/instance/?recursive=true "), "{request}");
    assert!(request.contains("Metadata-Flavor: Google"), "{request}");
}

#[tokio::test]
async fn no_fault_is_taken_as_settings() {
    let cases = faults().into_iter().chain([Reply::ok("{}"), Reply::Silence]).map(|fault| async move {
        let recovering = StandIn::start([fault.clone(), Reply::ok(MINIMAL)]);
        assert_eq!(source(&recovering).snapshot(PATIENT).await.unwrap().attributes, attributes("A: b"), "{fault:?}");

        let broken = StandIn::start([fault.clone()]);
        let error = source(&broken).snapshot(Duration::from_millis(100)).await.err().unwrap();
        assert!(!error.is::<Refused>() && error.to_string().contains(&broken.host), "{fault:?}: {error:#}");
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_server_that_starts_late_is_waited_for() {
    let server = StandIn::start_after(Duration::from_millis(300), [Reply::ok(MINIMAL)]);
    assert_eq!(source(&server).snapshot(PATIENT).await.unwrap().attributes, attributes("A: b"));
}

#[tokio::test]
async fn a_lasting_refusal_ends_the_wait_and_no_redirect_is_followed() {
    let elsewhere = StandIn::start([Reply::ok(MINIMAL)]);
    for (status, attempts) in [(302, 1), (400, 1), (404, 1), (403, 4)] {
        let server = StandIn::start([Reply::new(status, &format!("Location: http://{}/\r\n", elsewhere.host), "")]);
        assert!(source(&server).snapshot(PATIENT).await.is_err(), "{status}");
        assert_eq!(server.requests().len(), attempts, "{status}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn an_unexpected_answer_is_not_quoted() {
    let server = StandIn::start([Reply::ok(r#"{"attributes": "KUBE_PASSWORD: hunter2"}"#)]);
    let error = source(&server).snapshot(Duration::ZERO).await.err().unwrap();
    assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
}

#[test]
fn a_host_is_a_name_or_an_address_with_an_optional_port() {
    for host in ["localhost", "127.0.0.1:8080", "::1", "[::1]:8080"] {
        assert!(Server::new(host).is_ok(), "{host}");
    }
    for host in ["", "http://localhost", "localhost:http", "a b"] {
        assert!(Server::new(host).is_err(), "{host}");
    }
}

#[tokio::test]
async fn oversized_metadata_is_refused_as_bad_settings() {
    for (size, refused) in [(ATTRIBUTE_LIMIT, false), (ATTRIBUTE_LIMIT + 1, true), (TOTAL_LIMIT + 1, true)] {
        let value = "x".repeat(size);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("kube-env"), &value).unwrap();
        let server = StandIn::start([Reply::ok(&MINIMAL.replace("A: b", &value))]);
        for source in [source(&server), Source::Folder(folder.path().into())] {
            let error = source.snapshot(PATIENT).await.err();
            assert_eq!(error.map(|error| error.is::<Refused>()), refused.then_some(true), "{size} from {source}");
        }
    }
}

#[tokio::test]
async fn the_service_account_is_optional() {
    let server = StandIn::start([
        Reply::ok("https://example.test/a\nhttps://example.test/b\n"),
        Reply::ok(r#"{"access_token": "t0ken", "expires_in": 240, "token_type": "Bearer"}"#),
        Reply::new(404, "", "<html>"),
    ]);
    let source = source(&server);
    assert_eq!(source.scopes(PATIENT).await.unwrap(), ["https://example.test/a", "https://example.test/b"]);
    let token = source.access_token(PATIENT).await.unwrap().unwrap();
    assert_eq!(token.expose_secret(), "t0ken");
    assert!(source.scopes(PATIENT).await.unwrap().is_empty());
    assert!(source.access_token(PATIENT).await.unwrap().is_none());
}

#[tokio::test]
async fn a_guest_attribute_is_tried_once() {
    let server = StandIn::start([Reply::ok(""), Reply::new(503, "", "")]);
    assert!(source(&server).publish("status", "converged").await);
    assert!(!source(&server).publish("status", "failed").await);
    let [first, _] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert!(first.starts_with("PUT /computeMetadata/v1/instance/guest-attributes/configure-helper/status "), "{first}");
    assert!(first.ends_with("converged"), "{first}");
}

#[tokio::test]
async fn a_watch_outlives_each_fault_and_returns_the_next_real_change() {
    let cases = faults().into_iter().chain([Reply::new(404, "", ""), watched("a1", "old")]).map(|fault| async move {
        let server = StandIn::start([watched("a1", "old"), fault.clone(), watched("b2", "new")]);
        assert_eq!(source(&server).changed(Some(&attributes("old"))).await.unwrap(), attributes("new"), "{fault:?}");
        let requests = server.requests();
        assert!(requests[0].contains("/instance/attributes/?recursive=true&wait_for_change=true&last_etag=0&"));
        assert!(requests[2].contains("last_etag=a1&"), "{fault:?}");
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_watch_does_not_spin_on_a_server_that_answers_at_once() {
    let server = StandIn::start([Reply::ok(r#"{"kube-env": "old"}"#)]);
    assert!(timeout(Duration::from_millis(200), source(&server).changed(Some(&attributes("old")))).await.is_err());
    assert!(server.requests().len() <= 2);
}

#[tokio::test]
async fn a_folder_holds_one_file_per_attribute() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["kube-env", ".kube-env.swp", "kube-env~", "kube-env.bak", "#kube-env#"] {
        fs::write(folder.path().join(name), "A: b").unwrap();
    }
    fs::create_dir(folder.path().join("kubeconfig")).unwrap();
    assert_eq!(Source::Folder(folder.path().into()).snapshot(PATIENT).await.unwrap().attributes, attributes("A: b"));

    let error = Source::Folder(folder.path().join("absent")).snapshot(PATIENT).await.err().unwrap();
    assert!(error.to_string().contains("absent"), "{error:#}");
}

/// Watches `top/metadata`, which holds "old", and expects "new" once `edit` has run.
async fn assert_noticed(top: &Path, edit: impl AsyncFnOnce()) {
    let (source, known) = (Source::Folder(top.join("metadata")), attributes("old"));
    let (changed, ()) = tokio::join!(biased; timeout(PATIENT, source.changed(Some(&known))), edit());
    assert_eq!(changed.unwrap().unwrap(), attributes("new"));
}

fn write_version(folder: &Path, kube_env: &str) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("kube-env"), kube_env).unwrap();
}

#[tokio::test]
async fn a_file_written_in_place_is_read_only_when_whole() {
    let top = tempfile::tempdir().unwrap();
    write_version(&top.path().join("metadata"), "old");
    assert_noticed(top.path(), async || {
        let mut file = fs::File::create(top.path().join("metadata/kube-env")).unwrap();
        file.write_all(b"ne").unwrap();
        sleep(Duration::from_millis(150)).await;
        file.write_all(b"w").unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_folder_watch_follows_renames_and_links() {
    type Step = fn(&Path);
    let plain: Step = |top| write_version(&top.join("metadata"), "old");
    let volume: Step = |top| {
        write_version(&top.join("metadata/..1"), "old");
        symlink("..1", top.join("metadata/..data")).unwrap();
        symlink("..data/kube-env", top.join("metadata/kube-env")).unwrap();
    };
    let cases: [(Step, Step); 4] = [
        (plain, |top| {
            write_version(top, "new");
            fs::rename(top.join("kube-env"), top.join("metadata/kube-env")).unwrap();
        }),
        (plain, |top| {
            fs::rename(top.join("metadata"), top.join("previous")).unwrap();
            write_version(&top.join("metadata"), "new");
        }),
        (volume, |top| {
            write_version(&top.join("metadata/..2"), "new");
            symlink("..2", top.join("metadata/..data_tmp")).unwrap();
            fs::rename(top.join("metadata/..data_tmp"), top.join("metadata/..data")).unwrap();
        }),
        (volume, |top| write_version(&top.join("metadata/..1"), "new")),
    ];
    for (prepare, edit) in cases {
        let top = tempfile::tempdir().unwrap();
        prepare(top.path());
        assert_noticed(top.path(), async || edit(top.path())).await;
    }
}

#[tokio::test]
async fn a_folder_watch_outlives_the_folder() {
    let top = tempfile::tempdir().unwrap();
    write_version(&top.path().join("metadata"), "old");
    assert_noticed(top.path(), async || {
        fs::remove_dir_all(top.path().join("metadata")).unwrap();
        sleep(Duration::from_millis(150)).await;
        write_version(&top.path().join("metadata"), "new");
    })
    .await;
}
