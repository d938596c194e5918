//! The kernel's mount table, as `/proc/self/mountinfo` lists it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Entry {
    id: u64,
    /// Absent when the parent lies outside this process's root.
    parent: Option<u64>,
    /// `major:minor` of the file system.
    pub device: String,
    /// The folder of that file system which the mount shows.
    root: PathBuf,
    point: PathBuf,
    /// The options of this mount alone, such as `rw` and `noexec`.
    pub options: BTreeSet<String>,
    pub shared: bool,
}

#[derive(Clone, Debug, Default)]
pub struct MountTable(Vec<Entry>);

impl MountTable {
    pub fn parse(text: &str) -> Self {
        let mut entries: Vec<Entry> = text.lines().filter_map(entry).collect();
        let ids: HashSet<u64> = entries.iter().map(|entry| entry.id).collect();
        for entry in &mut entries {
            entry.parent = entry.parent.filter(|id| *id != entry.id && ids.contains(id));
        }
        Self(entries)
    }

    /// The mount that a lookup of `path` ends in. The table also lists mounts that others hide,
    /// so this descends from the root as the kernel does.
    pub fn covering(&self, path: &Path) -> Option<&Entry> {
        let mut current: Option<&Entry> = None;
        let mut walked = PathBuf::new();
        for part in path.components() {
            walked.push(part);
            while let Some(above) = self.0.iter().find(|entry| {
                entry.parent == current.map(|below| below.id) && entry.point.as_os_str() == walked.as_os_str()
            }) {
                current = Some(above);
            }
        }
        current
    }

    /// The visible mount whose mount point is `path`.
    pub fn at(&self, path: &Path) -> Option<&Entry> {
        self.covering(path).filter(|entry| entry.point == path)
    }

    pub fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Entry> {
        self.0.iter().filter(move |entry| entry.point != path && entry.point.starts_with(path))
    }

    /// Whether both paths lead to the same folder of the same file system.
    pub fn same_folder(&self, one: &Path, other: &Path) -> bool {
        self.location(one).is_some_and(|location| Some(location) == self.location(other))
    }

    fn location(&self, path: &Path) -> Option<(&str, PathBuf)> {
        let entry = self.covering(path)?;
        Some((&entry.device, entry.root.join(path.strip_prefix(&entry.point).ok()?)))
    }

    /// Adds a file system that is not mounted yet, so that a preview can plan on top of it.
    pub fn assume_mounted(&mut self, name: &str, point: &Path) {
        let id = self.0.iter().map(|entry| entry.id + 1).max().unwrap_or_default();
        self.0.push(Entry {
            id,
            parent: self.covering(point).map(|entry| entry.id),
            device: name.to_owned(),
            root: "/".into(),
            point: point.to_owned(),
            options: BTreeSet::from(["rw".to_owned()]),
            shared: true,
        });
    }
}

fn entry(line: &str) -> Option<Entry> {
    let mut fields = line.split(' ');
    Some(Entry {
        id: fields.next()?.parse().ok()?,
        parent: fields.next()?.parse().ok(),
        device: fields.next()?.to_owned(),
        root: unescape(fields.next()?),
        point: unescape(fields.next()?),
        options: fields.next()?.split(',').map(str::to_owned).collect(),
        shared: fields.take_while(|field| *field != "-").any(|field| field.starts_with("shared:")),
    })
}

fn unescape(path: &str) -> PathBuf {
    if !path.contains('\\') {
        return path.into();
    }
    let blanks = path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n");
    blanks.replace("\\134", "\\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
21 20 0:30 / /var/lib/hidden rw - tmpfs tmpfs rw
22 20 8:2 /var /var rw,noexec shared:2 - ext4 /dev/sda2 rw
23 22 8:2 /var/lib/my\\040data /var/mirror rw - ext4 /dev/sda2 rw
24 23 0:31 / /var/mirror ro - tmpfs tmpfs rw
25 22 8:2 /var/lib/my\\040data /var/other rw - ext4 /dev/sda2 rw
";

    #[test]
    fn a_lookup_sees_only_the_topmost_mount() {
        let table = MountTable::parse(TABLE);
        for (path, device) in
            [("/etc", "8:1"), ("/var/lib/hidden/x", "8:2"), ("/var/mirror", "0:31"), ("/variant", "8:1")]
        {
            assert_eq!(table.covering(Path::new(path)).unwrap().device, device, "{path}");
        }
        assert!(table.at(Path::new("/var/lib/hidden")).is_none());
    }

    #[test]
    fn a_bind_mount_is_the_same_folder_as_its_source() {
        let table = MountTable::parse(TABLE);
        let source = Path::new("/var/lib/my data");
        assert!(table.same_folder(source, Path::new("/var/other")));
        assert!(!table.same_folder(source, Path::new("/var/mirror")));
    }
}
