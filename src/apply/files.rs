//! Carries out a file plan.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{AtFlags, OFlag};
use nix::unistd::fchownat;

use super::State;
use crate::host::durable::{self, Batch, NewFile};
use crate::host::{OpenFolder, Root, split_path};
use crate::plan::{Desired, FilePlan, Folder, Found, Log, Origin, Owner};

/// An emptied folder is removed only if it is at least as deep as `/etc/kubernetes/addons/NAME`.
const OWN_FOLDER_DEPTH: usize = 4;

/// Marks what the plan would destroy for a private copy, and warns of each hand edit.
pub fn set_aside(root: &Root, plan: &FilePlan, state: &mut State) {
    for step in plan.files.iter().filter(|step| step.origin != Origin::Ours) {
        let old = step.old_content().unwrap_or_default();
        // Where /etc is lost at each boot, the image's own files come back, and that is no edit.
        if step.origin == Origin::Foreign || root.exists(&state.copy_path(&original(step.path), old)) {
            state.set_aside(&original(step.path), old.to_vec());
        } else {
            let copy = state.set_aside(step.path, old.to_vec());
            state.warnings.push(format!(
                "{} was edited by hand; the edit is saved as {copy}. Put lasting changes in kube-env or a patch",
                step.path
            ));
        }
    }
}

pub fn apply(root: &Root, desired: &Desired, plan: &FilePlan, state: &mut State) -> Result<()> {
    // On record before it exists, so that a later run can remove it whenever this one stops.
    state.store(root, plan.ledger.including(&state.ledger))?;
    let mut batch = Batch::new(root);
    state.sweep(root, &mut batch)?;
    plan.observed.temporary_files.iter().try_for_each(|path| batch.remove(path))?;
    for folder in &plan.folders {
        prepare_folder(root, folder).with_context(|| format!("prepare the folder {}", folder.path))?;
    }
    let writes = plan.files.iter().filter_map(|step| Some((step.path, step.new?)));
    let writes: Vec<_> = writes
        .map(|(path, file)| NewFile { path, content: &file.content, mode: file.mode, owner: ids(file.owner) })
        .collect();
    let staged = batch.stage(&writes)?;
    for log in &plan.logs {
        let found = plan.observed.entries.get(&log.path);
        prepare_log(root, log, found).with_context(|| format!("prepare the log file {}", log.path))?;
    }
    plan.links.iter().try_for_each(|link| batch.link(&link.path, &link.target))?;
    batch.commit(staged)?;
    let removals = plan.files.iter().filter(|step| step.new.is_none()).map(|step| step.path);
    for mut path in removals.chain(plan.old_links.iter().copied()) {
        batch.remove(path)?;
        loop {
            path = split_path(path).0;
            let wanted = desired.folders.iter().any(|folder| folder.path == path);
            if wanted || path.matches('/').count() < OWN_FOLDER_DEPTH || !batch.remove_if_empty(path)? {
                break;
            }
        }
    }
    batch.finish()?;
    state.store(root, plan.ledger.clone())
}

fn original(path: &str) -> String {
    format!("{path}.original")
}

fn ids(owner: Owner) -> (u32, u32) {
    (owner.uid, owner.gid)
}

fn prepare_folder(root: &Root, wanted: &Folder) -> Result<()> {
    let folder = root.make_folder(&wanted.path)?;
    let found = folder.handle.metadata()?;
    // The folder itself comes last, so that a run that is killed midway is finished by the next.
    if wanted.owns_contents && durable::can_set_owners() && (found.uid(), found.gid()) != ids(wanted.owner) {
        give_contents(&folder, wanted.owner)?;
    }
    Ok(durable::set_access(&folder.handle, wanted.mode, ids(wanted.owner))?)
}

fn give_contents(folder: &OpenFolder, owner: Owner) -> Result<()> {
    for name in folder.names()? {
        // A handle on the entry itself, so that it cannot be swapped between the check and the change.
        let entry = match folder.open(&name, OFlag::O_PATH, 0) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entry => entry?,
        };
        let found = entry.metadata()?;
        if found.is_dir() {
            give_contents(&folder.subfolder(&name)?, owner)?;
        } else if found.nlink() > 1 {
            tracing::warn!("{}/{name} has a second name elsewhere, so its owner stays", folder.resolved);
            continue;
        }
        fchownat(&entry, "", Some(owner.uid.into()), Some(owner.gid.into()), AtFlags::AT_EMPTY_PATH)?;
    }
    Ok(())
}

/// Works in place: a running pod has the file open, and its mount pins it.
fn prepare_log(root: &Root, log: &Log, found: Option<&Found>) -> Result<()> {
    const REMEDY: &str = "and a change of its owner could reach another file; remove it";
    ensure!(matches!(found, None | Some(Found::File { .. })), "it is a link or not a regular file, {REMEDY}");
    let (parent, name) = split_path(&log.path);
    let file = root.make_folder(parent)?.open(name, OFlag::O_RDONLY | OFlag::O_CREAT, 0o600)?;
    let opened = file.metadata()?;
    ensure!(opened.is_file() && opened.nlink() == 1, "it is a hard link, {REMEDY}");
    Ok(durable::set_access(&file, log.mode, ids(log.owner))?)
}
