//! Reads the machine's own patches.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::stat::SFlag;

use crate::host::Root;
use crate::model::patches::FOLDER;
use crate::settings::revision::Revision;

/// Also ends a walk through a link that leads back up.
const MAX_DEPTH: usize = 8;
const MAX_SIZE: i64 = 1 << 20;

/// Each file's path within the folder, and its content.
pub type Files = Vec<(String, Vec<u8>)>;

/// They are stored with the last good settings, so that a bad patch is rolled back like a bad key.
pub fn add_to(revision: Revision, files: &Files) -> Revision {
    let encoded: BTreeMap<_, _> = files.iter().map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes))).collect();
    revision.with(FOLDER, (!files.is_empty()).then(|| serde_json::json!(encoded).to_string()))
}

pub fn stored_in(revision: &Revision) -> Result<Files> {
    let encoded: BTreeMap<String, String> = serde_json::from_str(revision.get(FOLDER).unwrap_or("{}"))?;
    encoded.into_iter().map(|(name, text)| Ok((name, BASE64_STANDARD.decode(text)?))).collect()
}

pub fn files(root: &Root) -> Result<Files> {
    let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        ensure!(folder.matches('/').count() <= MAX_DEPTH, "{FOLDER}/{folder} is more than {MAX_DEPTH} folders deep");
        // Editors keep their working files under names with a dot.
        for name in
            root.list(format!("{FOLDER}/{folder}").trim_end_matches('/'))?.iter().filter(|n| !n.starts_with('.'))
        {
            let name = format!("{folder}{name}");
            let path = format!("{FOLDER}/{name}");
            let Some(stat) = root.stat(&path)? else { continue };
            if SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT == SFlag::S_IFDIR {
                folders.push(name + "/");
            } else {
                ensure!(stat.st_size <= MAX_SIZE, "{path} is larger than the limit of 1 MiB");
                files.extend(root.read(&path)?.map(|content| (name, content)));
            }
        }
    }
    Ok(files)
}
