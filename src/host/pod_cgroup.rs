//! The cgroup that the kubelet makes for a pod. It is the last thing to go when the pod ends.

use std::path::{Path, PathBuf};

/// Where cgroup v2 is mounted, and a hierarchy of v1 that every kubelet uses.
const HIERARCHIES: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/cpu"];

pub struct PodCgroup(PathBuf);

impl PodCgroup {
    /// Of the static pod with this UID, under either cgroup driver: `kubepods/burstable/podUID`, or
    /// `kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podUID.slice`. A guaranteed pod is one level up.
    pub fn find(uid: &str) -> Option<Self> {
        let places = |class: &str| {
            [
                format!("kubepods/{class}/pod{uid}"),
                format!("kubepods.slice/kubepods-{class}.slice/kubepods-{class}-pod{uid}.slice"),
            ]
        };
        let guaranteed = [format!("kubepods/pod{uid}"), format!("kubepods.slice/kubepods-pod{uid}.slice")];
        let places = [places("burstable"), places("besteffort"), guaranteed].concat();
        let mut paths = HIERARCHIES.iter().flat_map(|top| places.iter().map(move |place| Path::new(top).join(place)));
        paths.find(|path| path.exists()).map(Self)
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Each running container, and the sandbox, has a cgroup inside the pod's.
    pub fn has_containers(&self) -> bool {
        let mut entries = self.0.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    }
}
