//! Looks at every path that a plan may touch.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use nix::sys::stat::{FileStat, SFlag, fstat};

use crate::host::{OpenFolder, Root, durable, split_path};
use crate::plan::{Desired, Found, Ledger, Observed, Owner};

pub fn files(root: &Root, desired: &Desired, ledger: &Ledger) -> Result<Observed> {
    let mut observed = Observed { owners_count: durable::can_set_owners(), ..Observed::default() };
    for folder in &desired.folders {
        if let Some(open) = root.folder(&folder.path)? {
            let (mode, owner) = access(&fstat(&open.handle)?);
            observed.folders.insert(folder.path.clone(), Found::Folder { mode, owner });
        }
    }
    let wanted = desired.files.iter().map(|(path, file)| (path, Read::UnlessEqual(&file.content)));
    let unwanted =
        ledger.files.keys().filter(|path| !desired.files.contains_key(*path)).map(|path| (path, Read::Whole));
    let others = desired.logs.iter().map(|log| &log.path).chain(desired.links.iter().map(|link| &link.path));
    for (path, read) in others.chain(&ledger.links).map(|path| (path, Read::Not)).chain(wanted).chain(unwanted) {
        let (parent, name) = split_path(path);
        let Some(folder) = root.folder(parent)? else { continue };
        if let Some(found) = entry(&folder, name, read).with_context(|| format!("look at {path}"))? {
            observed.entries.insert(path.clone(), found);
        }
        if folder.stat(&durable::temporary_name(name)).is_ok() {
            observed.temporary_files.push(format!("{parent}/{}", durable::temporary_name(name)));
        }
    }
    if let Some(path) =
        desired.files.keys().find(|path| matches!(observed.entries.get(*path), Some(Found::Folder { .. })))
    {
        bail!("{path} is a folder, and a file must go there; move it away");
    }
    Ok(observed)
}

#[derive(Clone, Copy)]
pub enum Read<'a> {
    Not,
    Whole,
    UnlessEqual(&'a [u8]),
}

pub fn entry(folder: &OpenFolder, name: &str, read: Read) -> Result<Option<Found>> {
    let stat = match folder.stat(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        stat => stat?,
    };
    let (mode, owner) = access(&stat);
    Ok(Some(match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFREG => {
            let content = match read {
                Read::Not => None,
                Read::Whole => Some(folder.read(name)?),
                Read::UnlessEqual(wanted) => Some(folder.read(name)?).filter(|content| content != wanted),
            };
            Found::File { content, mode, owner }
        }
        SFlag::S_IFDIR => Found::Folder { mode, owner },
        SFlag::S_IFLNK => Found::Link(without_dots(&folder.link_target(name)?)),
        _ => Found::Other,
    }))
}

fn access(stat: &FileStat) -> (u32, Owner) {
    (stat.st_mode & 0o7777, Owner { uid: stat.st_uid, gid: stat.st_gid })
}

fn without_dots(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}
