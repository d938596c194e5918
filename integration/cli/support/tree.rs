//! All that is beneath a folder at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq, Eq)]
pub struct Node {
    /// With the bits of the file's type.
    pub mode: u32,
    pub owner: (u32, u32),
    /// `None` for all but a plain file.
    pub content: Option<Vec<u8>>,
    pub link_target: Option<PathBuf>,
    /// The inode and its change time, which tell of a rewrite with the same content. Zero for a folder.
    stamp: (u64, i64, i64),
}

/// By path, as the machine sees it. Links are not followed.
pub struct Tree(pub BTreeMap<String, Node>);

impl Tree {
    pub fn read(folder: &Path) -> Self {
        let mut tree = Self(BTreeMap::new());
        tree.add(folder, "");
        tree
    }

    fn add(&mut self, folder: &Path, prefix: &str) {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (path, facts) = (entry.path(), entry.metadata().unwrap());
            let name = format!("{prefix}/{}", entry.file_name().display());
            if facts.is_dir() {
                self.add(&path, &name);
            }
            let node = Node {
                mode: facts.mode(),
                owner: (facts.uid(), facts.gid()),
                content: facts.is_file().then(|| fs::read(&path).unwrap()),
                link_target: fs::read_link(&path).ok(),
                stamp: if facts.is_dir() { (0, 0, 0) } else { (facts.ino(), facts.ctime(), facts.ctime_nsec()) },
            };
            self.0.insert(name, node);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().filter_map(|(path, node)| Some((path.as_str(), node.content.as_deref()?)))
    }

    /// The paths that were made, removed, changed or only rewritten since `earlier`.
    pub fn touched_since(&self, earlier: &Self) -> Vec<String> {
        let paths: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).collect();
        // Every apply leaves its status beneath /run.
        let paths = paths.into_iter().filter(|path| !path.starts_with("/run"));
        paths.filter(|path| self.0.get(*path) != earlier.0.get(*path)).cloned().collect()
    }

    #[track_caller]
    pub fn assert_untouched_since(&self, earlier: &Self) {
        let touched = self.touched_since(earlier);
        assert!(touched.is_empty(), "touched: {touched:?}");
    }
}
