//! The one way to write files: all wholly old or wholly new, whenever the process or the power stops.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, renameat};
use nix::unistd::{UnlinkatFlags, geteuid, symlinkat, unlinkat};

use super::{OpenFolder, Root, split_path};
use crate::parallel::{self, FOR_SYNCS};

#[derive(Clone, Copy)]
pub struct NewFile<'a> {
    pub path: &'a str,
    pub content: &'a [u8],
    pub mode: u32,
    /// User and group.
    pub owner: (u32, u32),
}

impl<'a> NewFile<'a> {
    pub fn private(path: &'a str, content: &'a [u8]) -> Self {
        Self { path, content, mode: 0o600, owner: (0, 0) }
    }
}

/// Where a file waits for its rename. The kubelet, systemd, sudo and logrotate all pass over such a name.
pub fn temporary_name(name: &str) -> String {
    format!(".{name}.new~")
}

/// Without root privileges, files keep the owner that they get.
pub fn can_set_owners() -> bool {
    geteuid().is_root()
}

/// Whether the error is one that a user can cause by changing a folder's entries, and not the disk's fault.
pub fn is_interference(error: &io::Error) -> bool {
    use Errno::*;
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(ENOENT | EINVAL | EEXIST | EISDIR | ENOTDIR | ENOTEMPTY | ELOOP | ENXIO | EAGAIN))
}

/// Does `work` on `name` in `folder`. A user who can write there, and gets in its way, holds up only that one file.
pub fn despite_others(
    root: &Root,
    folder: &OpenFolder,
    name: &str,
    work: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let Err(error) = work() else { return Ok(()) };
    if !is_interference(&error) || !root.is_shared(folder)? {
        return Err(error);
    }
    tracing::warn!("{}/{name} is left as it is, since another user is changing its folder: {error}", folder.resolved);
    Ok(())
}

/// Changes to files that become durable together, at [`Batch::finish`].
pub struct Batch<'r> {
    root: &'r Root,
    changed_folders: BTreeSet<PathBuf>,
}

/// Files that are on the disk under their temporary names. Those not committed are removed.
pub struct Staged<'r> {
    root: &'r Root,
    paths: std::collections::VecDeque<String>,
}

impl<'r> Batch<'r> {
    pub fn new(root: &'r Root) -> Self {
        Self { root, changed_folders: BTreeSet::new() }
    }

    /// Writes and syncs every file, so that a full disk shows before any is replaced.
    pub fn stage(&self, files: &[NewFile]) -> Result<Staged<'r>> {
        let staged = Staged { root: self.root, paths: files.iter().map(|file| file.path.to_owned()).collect() };
        in_parallel(files, |file| stage_patiently(self.root, file).with_context(|| format!("write {}", file.path)))?;
        Ok(staged)
    }

    /// Renames the files into place, in their order.
    pub fn commit(&mut self, mut staged: Staged) -> Result<()> {
        while let Some(path) = staged.paths.front() {
            self.rename_into_place(path).with_context(|| format!("replace {path}"))?;
            staged.paths.pop_front();
        }
        Ok(())
    }

    /// Beneath `--root` the link is relative, so that it leads to the same place from outside.
    pub fn link(&mut self, path: &str, target: &str) -> Result<()> {
        let (parent, name) = split_path(path);
        let folder = self.root.make_folder(parent)?;
        let up = "../".repeat(folder.resolved.matches('/').count());
        let target = if self.root.is_live() { target.to_owned() } else { format!("{up}{}", &target[1..]) };
        let mut make = || -> Result<()> {
            remove_entry(&folder, &temporary_name(name))?;
            symlinkat(target.as_str(), &folder.handle, temporary_name(name).as_str())?;
            // An empty folder may stand in the link's place; anything else makes the rename fail.
            let _ = unlinkat(&folder.handle, name, UnlinkatFlags::RemoveDir);
            self.rename_into_place(path)
        };
        make().with_context(|| format!("make the link {path}"))
    }

    /// Removes a file or link, if it is there.
    pub fn remove(&mut self, path: &str) -> Result<()> {
        let (parent, name) = split_path(path);
        if let Some(folder) = self.root.folder(parent)? {
            despite_others(self.root, &folder, name, || Ok(remove_entry(&folder, name)?))
                .with_context(|| format!("remove {path}"))?;
            self.changed_folders.insert(folder.real.clone());
        }
        Ok(())
    }

    /// Gives whatever is at `path` a hidden name that no one can foresee. Nothing is followed, read or lost.
    pub fn move_aside(&mut self, path: &str) -> Result<()> {
        let (parent, name) = split_path(path);
        let folder = self.root.make_folder(parent)?;
        let aside = format!(".{name}.{:016x}.aside~", rand::random::<u64>());
        despite_others(self.root, &folder, name, || Ok(renameat(&folder.handle, name, &folder.handle, &*aside)?))
            .with_context(|| format!("move {path} aside"))?;
        tracing::warn!("{path} was in the way, and is moved aside as {aside}");
        self.changed_folders.insert(folder.real.clone());
        Ok(())
    }

    /// Returns whether the folder is gone.
    pub fn remove_if_empty(&mut self, path: &str) -> Result<bool> {
        let (parent, name) = split_path(path);
        let Some(folder) = self.root.folder(parent)? else { return Ok(true) };
        match unlinkat(&folder.handle, name, UnlinkatFlags::RemoveDir) {
            Err(Errno::ENOENT) => return Ok(true),
            Err(Errno::ENOTEMPTY | Errno::ENOTDIR | Errno::EBUSY) => return Ok(false),
            result => result.with_context(|| format!("remove the folder {path}"))?,
        }
        self.root.forget_folders();
        self.changed_folders.remove(&folder.real.join(name));
        self.changed_folders.insert(folder.real.clone());
        Ok(true)
    }

    pub fn finish(mut self) -> Result<()> {
        self.changed_folders.extend(self.root.take_unsynced());
        in_parallel(&Vec::from_iter(self.changed_folders), |folder| {
            // Opening a pipe that has taken the folder's place would never return.
            (File::options().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(folder))
                .and_then(|handle| handle.sync_all())
                .with_context(|| format!("sync {}", folder.display()))
        })
    }

    fn rename_into_place(&mut self, path: &str) -> Result<()> {
        let (parent, name) = split_path(path);
        let folder = self.root.make_folder(parent)?;
        let rename = || Ok(renameat(&folder.handle, temporary_name(name).as_str(), &folder.handle, name)?);
        despite_others(self.root, &folder, name, rename)?;
        self.changed_folders.insert(folder.real.clone());
        Ok(())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        for (parent, name) in self.paths.iter().map(|path| split_path(path)) {
            if let Ok(Some(folder)) = self.root.folder(parent) {
                // The error that led here is the one to report, and the next run sweeps what stays.
                let _ = remove_entry(&folder, &temporary_name(name));
            }
        }
    }
}

/// Replaces the files, and returns once that is durable.
pub fn write_files(root: &Root, files: &[NewFile]) -> Result<()> {
    let mut batch = Batch::new(root);
    let staged = batch.stage(files)?;
    batch.commit(staged)?;
    batch.finish()
}

/// On overlayfs, threads that wait for the same folder to be copied up give up at any signal, even a child's exit.
fn stage_patiently(root: &Root, new: &NewFile) -> Result<()> {
    let is_interrupt = |error: &anyhow::Error| {
        error
            .root_cause()
            .downcast_ref::<std::io::Error>()
            .is_some_and(|cause| cause.kind() == std::io::ErrorKind::Interrupted)
    };
    loop {
        match stage(root, new) {
            Err(error) if is_interrupt(&error) => {}
            result => return result,
        }
    }
}

fn stage(root: &Root, new: &NewFile) -> Result<()> {
    let (parent, name) = split_path(new.path);
    let folder = root.make_folder(parent)?;
    Ok(despite_others(root, &folder, name, || write_temporary(&folder, name, new))?)
}

fn write_temporary(folder: &OpenFolder, name: &str, new: &NewFile) -> io::Result<()> {
    let create = || folder.open(&temporary_name(name), OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o600);
    let mut file = match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            remove_entry(folder, &temporary_name(name))?;
            create()?
        }
        file => file?,
    };
    set_access(&file, new.mode, new.owner)?;
    file.write_all(new.content)?;
    file.sync_all()
}

/// The owner goes first, because a change of owner clears the set-id bits.
pub fn set_access(file: &File, mode: u32, (uid, gid): (u32, u32)) -> io::Result<()> {
    if can_set_owners() {
        fchown(file, Some(uid), Some(gid))?;
    }
    file.set_permissions(Permissions::from_mode(mode))
}

/// For a file that must keep its inode; it is made if it is missing. A link of either kind is passed over.
pub fn set_access_in_place(
    root: &Root,
    folder: &OpenFolder,
    name: &str,
    mode: u32,
    owner: (u32, u32),
) -> io::Result<()> {
    despite_others(root, folder, name, || {
        let file = folder.open(name, OFlag::O_RDONLY | OFlag::O_CREAT, 0o600)?;
        if file.metadata()?.is_file() && folder.is_only_name(name, &file)? {
            return set_access(&file, mode, owner);
        }
        tracing::warn!("{}/{name} is a hard link or no plain file, so its owner and mode stay", folder.resolved);
        Ok(())
    })
}

fn remove_entry(folder: &OpenFolder, name: &str) -> nix::Result<()> {
    match unlinkat(&folder.handle, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::ENOENT) => Ok(()),
        result => result,
    }
}

fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    parallel::map(items, FOR_SYNCS, work).into_iter().collect()
}
