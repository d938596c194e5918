//! Kubeconfig files with one cluster and one user.

use anyhow::Result;
use serde_json::{Value, json};

/// `cluster` and `user` are the bodies of those entries; fields that are null are left out.
pub fn write(name: &str, cluster: Value, user: Value) -> Result<String> {
    super::yaml::write(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": without_nulls(cluster)}],
        "users": [{"name": name, "user": without_nulls(user)}],
        "contexts": [{"name": name, "context": {"cluster": "local", "user": name}}],
        "current-context": name,
    }))
}

fn without_nulls(mut entry: Value) -> Value {
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    entry
}
