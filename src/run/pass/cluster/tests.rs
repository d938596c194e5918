use serde_json::json;

use super::*;
use crate::remote::stand_in::{Reply, StandIn};

const TIMEOUT: Duration = Duration::from_secs(60);
const EQUAL: &str = r#"{"kind": "Thing", "metadata": {"name": "a", "uid": "1"}, "spec": {"size": 1, "more": true}}"#;
const DIFFERENT: &str = r#"{"kind": "Thing", "metadata": {"name": "a"}, "spec": {"size": 2}}"#;

fn thing(wanted: Wanted) -> [Object; 1] {
    [Object {
        collection: "/things",
        body: json!({"kind": "Thing", "metadata": {"name": "a"}, "spec": {"size": 1}}),
        wanted,
    }]
}

fn missing() -> Reply {
    Reply::new(404, "", "")
}

/// Gives `replies` between a ready `/readyz` and empty lists.
fn server(replies: &[Reply]) -> StandIn {
    StandIn::start([&[Reply::ok("ok")], replies, &[Reply::ok("{}")]].concat())
}

fn writes(server: &StandIn) -> Vec<String> {
    let lines = server.requests().into_iter().map(|request| request.split(" HTTP/").next().unwrap().to_owned());
    lines.filter(|line| !line.starts_with("GET ")).collect()
}

async fn run_on(server: &StandIn, objects: &[Object], mode: Mode) -> Effects {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::open(Some(folder.path())).unwrap();
    let outcome = ensure_once(&root, objects, || Ok(ApiServer::stand_in(server)), mode, TIMEOUT).await.unwrap();
    assert_eq!(root.exists(RUN_FOLDER), mode == Mode::Apply);
    outcome
}

#[tokio::test]
async fn only_a_difference_is_written_and_a_preview_lists_the_same() {
    for (wanted, found, write) in [
        (Wanted::Matching, missing(), Some("POST /things")),
        (Wanted::Matching, Reply::ok(EQUAL), None),
        (Wanted::Matching, Reply::ok(DIFFERENT), Some("PATCH /things/a")),
        (Wanted::Present, Reply::ok(DIFFERENT), None),
        (Wanted::Absent, Reply::ok(EQUAL), Some("DELETE /things/a")),
        (Wanted::Absent, missing(), None),
    ] {
        let (previewed, applied) = (server(std::slice::from_ref(&found)), server(&[found]));
        let preview = run_on(&previewed, &thing(wanted), Mode::Preview).await;
        assert_eq!(run_on(&applied, &thing(wanted), Mode::Apply).await.changes, preview.changes);
        assert_eq!(preview.changes.len(), write.iter().len(), "{wanted:?}");
        assert_eq!(writes(&applied), write.as_slice());
        assert!(writes(&previewed).is_empty());
    }
}

#[tokio::test]
async fn another_master_may_create_the_object_first() {
    let server = server(&[missing(), Reply::new(409, "", "{}"), Reply::ok(EQUAL)]);
    assert!(run_on(&server, &thing(Wanted::Matching), Mode::Apply).await.changes.is_empty());
}

#[tokio::test]
async fn a_former_static_node_is_removed_unless_it_is_ready() {
    let ready = json!({"metadata": {"name": "busy"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let pages =
        [json!({"items": [ready], "metadata": {"continue": "2"}}), json!({"items": [{"metadata": {"name": "gone"}}]})];
    let server = server(&pages.map(|page| Reply::ok(&page.to_string())));
    assert!(run_on(&server, &[], Mode::Apply).await.warnings[0].contains("busy"));
    assert_eq!(writes(&server), ["DELETE /api/v1/nodes/gone"]);
}

#[tokio::test]
async fn only_finished_work_spares_the_next_run_its_calls() {
    for (wanted, warnings) in [(Wanted::Absent, 0), (Wanted::MatchingOnceDefined, 1)] {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::open(Some(folder.path())).unwrap();
        for is_rerun in [false, true] {
            let server = StandIn::start([Reply::ok("ok"), missing()]);
            let connect = || Ok(ApiServer::stand_in(&server));
            let outcome = ensure_once(&root, &thing(wanted), connect, Mode::Apply, Duration::from_millis(200)).await;
            assert_eq!(outcome.unwrap().warnings.len(), warnings);
            assert_eq!(server.requests().is_empty(), is_rerun && warnings == 0);
        }
    }
}

#[tokio::test]
async fn a_preview_does_not_wait_for_the_server() {
    let server = StandIn::start([Reply::new(500, "", "[-]etcd failed")]);
    assert_eq!(run_on(&server, &thing(Wanted::Matching), Mode::Preview).await.changes.len(), 1);
    assert_eq!(server.requests().len(), 1);
}
