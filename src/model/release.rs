//! The Kubernetes release on the machine: its number, image tags and templates.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::settings::Version;

pub struct Release {
    pub version: Version,
    /// By image name, from the release's `*.docker_tag` files.
    pub image_tags: BTreeMap<String, String>,
    pub bundle: Option<Bundle>,
}

impl Release {
    /// Whether this is Kubernetes 1.`minor` or later.
    pub fn since(&self, minor: u32) -> bool {
        self.version.minor >= minor
    }

    pub fn before(&self, minor: u32) -> bool {
        !self.since(minor)
    }

    pub fn image_tag(&self, image: &str) -> String {
        self.image_tags.get(image).cloned().unwrap_or_else(|| self.version.as_tag())
    }

    /// A file of the bundle, if there is a bundle and it has that file.
    pub fn template(&self, name: &str) -> Result<Option<String>> {
        self.bundle.as_ref().map_or(Ok(None), |bundle| bundle.read(name))
    }
}

/// The release's templates, which nothing changes. They are read on demand, since a machine uses few of them.
pub struct Bundle {
    /// Holds `kube-apiserver.manifest` and the addon folders.
    pub folder: PathBuf,
}

impl Bundle {
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).with_context(|| format!("read the release's template {name}")),
        }
    }

    /// The names of the files directly in one of its folders, sorted. `None` if it has no such folder.
    pub fn list(&self, folder: &str) -> Result<Option<Vec<String>>> {
        let entries = match fs::read_dir(self.folder.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            entries => entries.with_context(|| format!("list the release's templates in {folder}"))?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names.sort();
        Ok(Some(names))
    }
}
