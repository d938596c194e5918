//! Writes entries into fresh folders, never through a link, and makes them durable.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::{Destination, Fault};
use crate::parallel::{self, FOR_SYNCS};

const BLOCK: usize = 128 << 10;
/// Writing to the disk starts after this many bytes, so that the final sync has little left to wait for.
const WRITEBACK_STEP: i64 = 8 << 20;

#[derive(Default)]
pub(super) struct Writer {
    folders: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn folder(&mut self, to: &Destination) -> Result<(), Fault> {
        self.make_folders(&to.folder, &to.path)
    }

    pub fn file(&mut self, to: &Destination, mode: u32, content: &mut dyn Read) -> Result<(), Fault> {
        let path = self.make_way(to)?;
        let mut file = File::create_new(&path).map_err(disk(&path))?;
        self.buffer.resize(BLOCK, 0);
        let (mut written, mut flushed) = (0, 0);
        loop {
            let count = content.read(&mut self.buffer).map_err(Fault::unreadable)?;
            file.write_all(&self.buffer[..count]).map_err(disk(&path))?;
            written += count as i64;
            if count == 0 || written - flushed >= WRITEBACK_STEP {
                // On dirty pages this advice starts the write and does not wait. The sync reports any failure.
                let _ = posix_fadvise(&file, flushed, written - flushed, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
                flushed = written;
            }
            if count == 0 {
                break;
            }
        }
        // No set-id bit and no write access for others, whatever the archive says.
        let mode = if to.executable { 0o755 } else { mode & 0o755 | 0o400 };
        file.set_permissions(Permissions::from_mode(mode)).map_err(disk(&path))?;
        self.files.insert(path);
        Ok(())
    }

    /// Copies a file that this writer made, for a second destination that may be on another mount.
    pub fn copy(&mut self, from: &Destination, to: &Destination) -> Result<(), Fault> {
        let source = self.written(from)?;
        let mut file = File::open(&source).map_err(disk(&source))?;
        let mode = file.metadata().map_err(disk(&source))?.permissions().mode();
        self.file(to, mode, &mut file)
    }

    pub fn link(&mut self, from: &Destination, to: &Destination) -> Result<(), Fault> {
        if from.folder != to.folder {
            return self.copy(from, to);
        }
        let path = self.make_way(to)?;
        fs::hard_link(self.written(from)?, &path).map_err(disk(&path))?;
        self.files.insert(path);
        Ok(())
    }

    pub fn symlink(&mut self, to: &Destination, target: &Path) -> Result<(), Fault> {
        let path = self.make_way(to)?;
        symlink(target, &path).map_err(disk(&path))
    }

    pub fn sync(self) -> Result<(), Fault> {
        let paths: Vec<&PathBuf> = self.files.iter().chain(&self.folders).collect();
        let sync = |path: &&PathBuf| File::open(path).and_then(|file| file.sync_all()).map_err(disk(path));
        parallel::map(&paths, FOR_SYNCS, sync).into_iter().collect()
    }

    fn written(&self, file: &Destination) -> Result<PathBuf, Fault> {
        let known = self.files.get(&file.folder.join(&file.path)).cloned();
        known.ok_or_else(|| Fault::Archive(anyhow!("it links to {:?}, which is not a file in it", file.path)))
    }

    /// Makes the entry's folders. As with tar, a later entry replaces an earlier one of the same name.
    fn make_way(&mut self, to: &Destination) -> Result<PathBuf, Fault> {
        self.make_folders(&to.folder, to.path.parent().unwrap_or(Path::new("")))?;
        let path = to.folder.join(&to.path);
        if self.folders.contains(&path) {
            return Err(Fault::Archive(anyhow!("it holds {:?} both as a folder and as a file", to.path)));
        }
        self.files.remove(&path);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(disk(&path)(error)),
            _ => Ok(path),
        }
    }

    /// Only a folder that this writer made is entered, so no link is ever followed.
    fn make_folders(&mut self, base: &Path, relative: &Path) -> Result<(), Fault> {
        let mut path = base.to_owned();
        self.folders.insert(path.clone());
        for name in relative {
            path.push(name);
            if self.folders.contains(&path) {
                continue;
            }
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Fault::Archive(anyhow!("its folder {relative:?} leads through a link or a file")));
                }
                made => made.and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755))),
            }
            .map_err(disk(&path))?;
            self.folders.insert(path.clone());
        }
        Ok(())
    }
}

fn disk(path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| Fault::Disk(anyhow::Error::new(error).context(format!("write {}", path.display())))
}
