//! The programs that other projects publish: where each is found when kube-env does not say.

use reqwest::Url;

use super::pins::Pin;
use super::{Artifact, Keep, Kind, Needs, Pick, file_name};
use crate::format::checksum::Checksum;
use crate::model::Machine;
use crate::settings::keys::*;
use crate::settings::value::Word;
use crate::settings::{Key, Settings};

const OLD_RELEASE_BUCKET: &str = "https://storage.googleapis.com/kubernetes-release";
const OLD_CRICTL_BUCKET: &str = "https://storage.googleapis.com/k8s-artifacts-cri-tools/release";

/// The folders of an installed containerd and of runc. Container-Optimized OS has a read-only `/usr`.
pub fn runtime_folders(machine: &Machine) -> (&'static str, &'static str) {
    if machine.os == "cos" { ("/home/containerd/bin", "/home/containerd/bin") } else { ("/usr/bin", "/usr/sbin") }
}

pub fn installs_containerd(settings: &Settings, machine: &Machine) -> bool {
    Needs { settings, machine, release: None }.containerd().is_some()
}

/// The folder of containerd or runc, if one is installed where programs neither run nor are looked for.
pub fn runtime_folder_outside_usr(settings: &Settings, machine: &Machine) -> Option<&'static str> {
    let (needs, (folder, _)) = (Needs { settings, machine, release: None }, runtime_folders(machine));
    (!folder.starts_with("/usr") && (needs.containerd().is_some() || needs.runc().is_some())).then_some(folder)
}

fn github(project: &str) -> String {
    format!("https://github.com/{project}/releases/download")
}

/// Where an artifact comes from.
#[derive(Default)]
pub(super) struct Origin {
    pub mirrors: Vec<Url>,
    pub checksum: Option<Checksum>,
}

impl Origin {
    pub(super) fn artifact(self, name: &'static str, keys: &'static str, keep: Vec<Keep>) -> Artifact {
        Artifact { checksum: self.checksum, ..Artifact::new(name, keys, self.mirrors, keep) }
    }
}

impl Needs<'_> {
    /// The address in `url`, or else the `usual` one. An image with its release baked in has the usual tools too.
    pub(super) fn origin(
        &self,
        url: Key<Mirrors>,
        hash: Key<Option<Checksum>>,
        usual: impl FnOnce() -> Option<Origin>,
    ) -> Option<Origin> {
        match self.settings.given(url) {
            Some(Mirrors(mirrors)) => Some(Origin { mirrors: mirrors.clone(), checksum: self.settings[hash].clone() }),
            None => self.settings.is_set(SERVER_BINARY_TAR_URL).then(usual)?,
        }
    }

    /// The version in `key` with the hash in `hash`, or else the release's own pair.
    fn version(
        &self,
        key: Key<Option<Word>>,
        hash: Key<Option<Checksum>>,
        tool: &str,
    ) -> Option<(&str, Option<Checksum>)> {
        match &self.settings[key] {
            Some(version) => Some((version, self.settings[hash].clone())),
            None => {
                let pin = Pin::of(tool, self.release?, self.machine.arch);
                Some((pin.version, pin.checksum))
            }
        }
    }

    /// `path` beneath each folder in `key`, if that is set.
    pub(super) fn beneath(&self, key: Key<Mirrors>, path: &str) -> Option<Vec<Url>> {
        let join = |folder: &Url| {
            let mut url = folder.clone();
            url.set_path(&format!("{}/{path}", folder.path().trim_end_matches('/')));
            url
        };
        self.settings.given(key).map(|Mirrors(folders)| folders.iter().map(join).collect())
    }

    pub(super) fn cni_plugins(&self) -> Option<Artifact> {
        let networks_pods = matches!(&*self.settings[NETWORK_PROVIDER], "kubenet" | "cni");
        if !self.runs_pods() || !(networks_pods || self.settings.is_set(CNI_TAR_URL)) {
            return None;
        }
        let hash = if self.settings.is_set(CNI_HASH) { CNI_HASH } else { CNI_SHA1 };
        let origin = self.origin(CNI_TAR_URL, hash, || {
            let (version, checksum) = self.version(CNI_VERSION, hash, "cni-plugins")?;
            let usual_prefix = format!("cni-plugins-linux-{}-", self.machine.arch);
            let path =
                format!("{version}/{}{version}.tgz", self.settings[CNI_TAR_PREFIX].as_deref().unwrap_or(&usual_prefix));
            let published = || published(format!("{}/{path}", github("containernetworking/plugins")));
            Some(Origin { mirrors: self.beneath(CNI_STORAGE_URL_BASE, &path).unwrap_or_else(published), checksum })
        })?;
        Some(Artifact { shared: true, ..origin.artifact("cni-plugins", "CNI", vec![self.program(Pick::Inside(""))]) })
    }

    pub(super) fn crictl(&self) -> Option<Artifact> {
        if !self.runs_pods() {
            return None;
        }
        let mut pick = Pick::Named("crictl");
        let origin = self.origin(CRICTL_TAR_URL, CRICTL_TAR_HASH, || {
            let (version, checksum) = self.version(CRICTL_VERSION, CRICTL_TAR_HASH, "crictl")?;
            let file = format!("crictl-{version}-linux-{}", self.machine.arch);
            let in_folder = |folder: &str| published(format!("{folder}/{version}/{file}.tar.gz"));
            let on_github = in_folder(&github("kubernetes-sigs/cri-tools"));
            let mirrors = match self.release? {
                ..=18 => {
                    pick = Pick::Download("crictl");
                    published(format!("{OLD_RELEASE_BUCKET}/crictl/{file}"))
                }
                19..=32 => [in_folder(OLD_CRICTL_BUCKET), on_github].concat(),
                33.. => on_github,
            };
            Some(Origin { mirrors, checksum })
        })?;
        Some(Artifact { optional: true, ..origin.artifact("crictl", "CRICTL_TAR", vec![self.program(pick)]) })
    }

    pub(super) fn problem_detector(&self) -> Option<Artifact> {
        if self.settings.is_master() || !self.settings.has_standalone_problem_detector() {
            return None;
        }
        let hash = NODE_PROBLEM_DETECTOR_TAR_HASH;
        let origin = self.origin(NODE_PROBLEM_DETECTOR_TAR_URL, hash, || {
            let (version, checksum) = self.version(NODE_PROBLEM_DETECTOR_VERSION, hash, "node-problem-detector")?;
            let platform = if self.release? <= 21 { String::new() } else { format!("-linux_{}", self.machine.arch) };
            let file = format!("node-problem-detector-{version}{platform}.tar.gz");
            let folder = match self.release? {
                ..=29 => format!("{OLD_RELEASE_BUCKET}/node-problem-detector"),
                30.. => format!("{}/{version}", github("kubernetes/node-problem-detector")),
            };
            let given = self.beneath(NODE_PROBLEM_DETECTOR_RELEASE_PATH, &format!("node-problem-detector/{file}"));
            Some(Origin { mirrors: given.unwrap_or_else(|| published(format!("{folder}/{file}"))), checksum })
        })?;
        let config = Keep::new(Kind::Data, Pick::Entry("config".into()), self.home("node-problem-detector"));
        let keep = vec![self.program(Pick::Inside("bin")), config.if_present()];
        Some(origin.artifact("node-problem-detector", "NODE_PROBLEM_DETECTOR_TAR", keep))
    }

    pub(super) fn mounter(&self) -> Option<Artifact> {
        if !self.runs_pods() {
            return None;
        }
        let origin = self.origin(MOUNTER_TAR_URL, MOUNTER_TAR_HASH, || {
            let used = self.settings[KUBELET_ARGS].iter().any(|word| word.starts_with("--experimental-mounter-path"));
            let checksum = Pin::of("mounter", self.release.filter(|_| used)?, "amd64").checksum;
            let folders = ["https://dl.k8s.io", OLD_RELEASE_BUCKET];
            let mirrors = folders.iter().flat_map(|folder| published(format!("{folder}/gci-mounter/mounter.tar")));
            Some(Origin { mirrors: mirrors.collect(), checksum })
        })?;
        let keep = vec![Keep::new(Kind::Chroot, Pick::Inside(""), self.home("containerized_mounter/rootfs"))];
        let artifact = origin.artifact("mounter", "MOUNTER_TAR", keep);
        Some(Artifact { optional: true, shared: true, preload_name: "mounter".into(), ..artifact })
    }

    pub(super) fn exec_auth_plugin(&self) -> Option<Artifact> {
        const NAME: &str = "gke-exec-auth-plugin";
        let hash =
            if self.settings.is_set(EXEC_AUTH_PLUGIN_HASH) { EXEC_AUTH_PLUGIN_HASH } else { EXEC_AUTH_PLUGIN_SHA1 };
        let origin = self.origin(EXEC_AUTH_PLUGIN_URL, hash, || None)?;
        Some(origin.artifact(NAME, "EXEC_AUTH_PLUGIN", vec![self.program(Pick::Download(NAME))]))
    }

    fn pinned(&self, ubuntu: Key<Option<Word>>, cos: Key<Option<Word>>) -> Option<&str> {
        match &*self.machine.os {
            "ubuntu" => self.settings[ubuntu].as_deref(),
            "cos" => self.settings[cos].as_deref(),
            _ => None,
        }
    }

    pub(super) fn containerd(&self) -> Option<Artifact> {
        let origin = self.origin(CONTAINERD_TAR_URL, CONTAINERD_TAR_HASH, || {
            let version = self.pinned(UBUNTU_INSTALL_CONTAINERD_VERSION, COS_INSTALL_CONTAINERD_VERSION)?;
            let (version, folder) = (version.trim_start_matches('v'), github("containerd/containerd"));
            // Early releases have a dot before the platform.
            let named =
                |joint| format!("{folder}/v{version}/containerd-{version}{joint}linux-{}.tar.gz", self.machine.arch);
            let mirrors = ['-', '.'].into_iter().map(named).flat_map(published).collect();
            Some(Origin { mirrors, checksum: self.settings[CONTAINERD_TAR_HASH].clone() })
        })?;
        let checksum_file = origin.mirrors.first().map(|url| format!("{}.sha256sum", file_name(url)));
        let keep = vec![Keep::new(Kind::Program, Pick::Inside("bin"), runtime_folders(self.machine).0)];
        Some(Artifact { checksum_file, ..origin.artifact("containerd", "CONTAINERD_TAR", keep) })
    }

    pub(super) fn runc(&self) -> Option<Artifact> {
        let origin = self.origin(RUNC_URL, RUNC_HASH, || {
            let version = self.pinned(UBUNTU_INSTALL_RUNC_VERSION, COS_INSTALL_RUNC_VERSION)?;
            let address = format!("{}/{version}/runc.{}", github("opencontainers/runc"), self.machine.arch);
            Some(Origin { mirrors: published(address), checksum: self.settings[RUNC_HASH].clone() })
        })?;
        let keep = vec![Keep::new(Kind::Program, Pick::Download("runc"), runtime_folders(self.machine).1)];
        Some(Artifact { checksum_file: Some("runc.sha256sum".into()), ..origin.artifact("runc", "RUNC", keep) })
    }
}

pub(super) fn published(address: String) -> Vec<Url> {
    vec![address.parse().expect("any path makes a valid address")]
}
