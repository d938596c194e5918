//! A path of the machine that a pod sees.

use serde_json::{Value, json};

/// The two halves, as a pod's manifest holds them.
#[derive(Clone, Debug)]
pub struct Mount {
    pub volume: Value,
    pub mount: Value,
    pub for_sidecars_too: bool,
}

impl Mount {
    /// Read-only, and at the same path in the pod.
    pub fn new(name: &str, path: &str) -> Self {
        Self {
            volume: json!({"name": name, "hostPath": {"path": path}}),
            mount: json!({"name": name, "mountPath": path, "readOnly": true}),
            for_sidecars_too: false,
        }
    }

    /// What the kubelet checks or makes there, such as `FileOrCreate`.
    pub fn of_type(mut self, host_path_type: &str) -> Self {
        self.volume["hostPath"]["type"] = host_path_type.into();
        self
    }

    pub fn at(mut self, path_in_pod: &str) -> Self {
        self.mount["mountPath"] = path_in_pod.into();
        self
    }

    pub fn writable(mut self) -> Self {
        self.mount["readOnly"] = false.into();
        self
    }

    /// Gives it to a checked pod, in place of any that has its name.
    pub(super) fn add_to(&self, spec: &mut Value) {
        put(&mut spec["volumes"], &self.volume);
        let count = if self.for_sidecars_too { usize::MAX } else { 1 };
        for container in spec["containers"].as_array_mut().into_iter().flatten().take(count) {
            put(&mut container["volumeMounts"], &self.mount);
        }
    }
}

fn put(list: &mut Value, item: &Value) {
    let others = list.as_array().into_iter().flatten().filter(|other| other["name"] != item["name"]);
    *list = others.chain([item]).cloned().collect();
}
