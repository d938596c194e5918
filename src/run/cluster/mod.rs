//! The `cluster` stage: the few steps that need a live API server.

mod steps;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context as _, Result};
use steps::Steps;

use crate::host::Root;
use crate::model::cluster::{self, Object, Wanted};
use crate::model::{Account, Context, pki};
use crate::plan::{Action, Change, Mode, RUN_FOLDER, digest};
use crate::remote::apiserver::ApiServer;
use crate::remote::retry::Retry;

const READY_ATTEMPT: Duration = Duration::from_secs(3);
/// How long the first run of a boot gives the addon manager to define a kind. It may never do so.
const DEFINITION_WAIT: Duration = Duration::from_secs(30);
/// Follows the digest in the record while an object's kind is not defined.
const UNFINISHED: &str = " unfinished";

#[derive(Debug, Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

/// For a live master. Once it has succeeded, it calls the API server again only for other settings or after a reboot.
pub async fn run(root: &Root, cx: &Context<'_>, mode: Mode, timeout: Duration) -> Result<Outcome> {
    let settings = cx.settings;
    let connect =
        || ApiServer::local(&pki::server_name(settings), pki::authorities(settings), cx.token(Account::BOOTSTRAP));
    ensure_once(root, &cluster::objects(settings)?, connect, mode, timeout).await
}

async fn ensure_once(
    root: &Root,
    objects: &[Object],
    connect: impl FnOnce() -> Result<ApiServer>,
    mode: Mode,
    timeout: Duration,
) -> Result<Outcome> {
    let record_path = format!("{RUN_FOLDER}/cluster");
    let wanted = digest([&serde_json::to_vec(objects)?[..]]);
    let record = root.read_text(&record_path)?.unwrap_or_default();
    if record == wanted {
        return Ok(Outcome::default());
    }

    let api = connect()?;
    let ready_within = if mode == Mode::Apply { timeout } else { Duration::ZERO };
    let ready = Retry::new("the API server", ready_within).attempt_timeout(READY_ATTEMPT).run(|| api.ready()).await;
    if mode == Mode::Preview && ready.is_err() {
        return Ok(unobserved(objects));
    }
    ready?;

    let definition_wait = if record.starts_with(&wanted) { Duration::ZERO } else { timeout.min(DEFINITION_WAIT) };
    let mut steps = Steps::new(&api, mode, timeout);
    let finished = steps.ensure_all(objects, definition_wait).await?;
    if mode == Mode::Apply {
        // A torn record matches no digest, and only costs another round of calls.
        root.make_folder(RUN_FOLDER)?;
        let record = if finished { wanted } else { wanted + UNFINISHED };
        std::fs::write(root.real_path(&record_path)?, record).with_context(|| format!("write {record_path}"))?;
    }
    Ok(steps.outcome)
}

/// What a new cluster would get.
fn unobserved(objects: &[Object]) -> Outcome {
    let created = objects.iter().filter(|object| object.wanted != Wanted::Absent);
    let change = |object: &Object| {
        Change::new(Action::Create, object.kind(), object.name())
            .because("unless it exists; the API server is not ready")
    };
    Outcome { changes: created.map(change).collect(), warnings: Vec::new() }
}
