//! Brings objects in the API server to what is wanted, writing only where they differ.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use crate::model::master::cluster::{NODES, Object, RENAMED_NODE_LABELS, STATIC_NODE_LABEL, Wanted};
use crate::plan::{Action, Change, Effects, Mode};
use crate::remote::apiserver::ApiServer;
use crate::remote::retry::{Failure, Retry};

pub struct Steps<'a> {
    api: &'a ApiServer,
    mode: Mode,
    retry: Retry,
    pub effects: Effects,
}

impl<'a> Steps<'a> {
    pub fn new(api: &'a ApiServer, mode: Mode, timeout: Duration) -> Self {
        Self { api, mode, retry: Retry::new("the API server", timeout), effects: Effects::default() }
    }

    /// Returns false if an object is left out because its kind is still not defined.
    pub async fn ensure_all(&mut self, objects: &[Object], definition_wait: Duration) -> Result<bool> {
        let (late, early): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.wanted == Wanted::MatchingOnceDefined);
        for object in early {
            self.ensure(object).await?;
        }
        self.remove_former_static_nodes(objects).await?;
        self.add_renamed_labels().await?;

        let mut finished = true;
        for object in late {
            if self.is_defined(object, definition_wait).await {
                self.ensure(object).await?;
            } else {
                finished = false;
                let (kind, name) = (object.kind(), object.name());
                self.effects
                    .warnings
                    .push(format!("{kind} {name} is left to a later run: no addon has defined {kind} yet"));
            }
        }
        Ok(finished)
    }

    async fn ensure(&mut self, object: &Object) -> Result<()> {
        let action = self.retry.run(|| self.try_to_ensure(object)).await;
        let action = action.with_context(|| format!("set up {} {}", object.kind(), object.name()))?;
        self.effects.changes.extend(action.map(|action| Change::new(action, object.kind(), object.name())));
        Ok(())
    }

    /// Each attempt looks again, since other masters do the same.
    async fn try_to_ensure(&self, object: &Object) -> Result<Option<Action>, Failure> {
        let path = object.path();
        let action = match (self.api.get(&path).await?, object.wanted) {
            (None, Wanted::Absent) | (Some(_), Wanted::Present) => return Ok(None),
            (None, _) => Action::Create,
            (Some(_), Wanted::Absent) => Action::Remove,
            (Some(found), _) if already_has(&found, &object.body) => return Ok(None),
            (Some(_), _) => Action::Update,
        };
        if self.mode == Mode::Apply {
            let written = match action {
                Action::Create => self.api.create(object.collection, &object.body).await?.is_some(),
                Action::Update => self.api.patch(&path, &object.body).await?.is_some(),
                _ => self.api.delete(&path).await.map(|()| true)?,
            };
            // A new API server is ready a moment before it has made kube-system.
            written.then_some(()).ok_or_else(|| anyhow!("there is no place for {path} yet"))?;
        }
        Ok(Some(action))
    }

    async fn is_defined(&self, object: &Object, wait: Duration) -> bool {
        let retry = Retry::new(
            format!("the definition of {}", object.kind()),
            if self.mode == Mode::Apply { wait } else { Duration::ZERO },
        );
        let attempt = || async { Ok(self.api.get(object.collection).await?.context("no addon has defined it yet")?) };
        retry.run(attempt).await.is_ok()
    }

    async fn remove_former_static_nodes(&mut self, objects: &[Object]) -> Result<()> {
        let listed: HashSet<_> = objects.iter().filter(|object| object.collection == NODES).map(Object::name).collect();
        let made = self.retry.run(|| self.api.list(NODES, STATIC_NODE_LABEL, |node| (name_of(node), is_ready(node))));
        for (name, ready) in made.await?.into_iter().filter(|(name, _)| !listed.contains(name.as_str())) {
            // Deleting a node ends the pods on it.
            if ready {
                self.effects
                    .warnings
                    .push(format!("node {name} has left STATIC_NODES but is Ready; drain and delete it"));
                continue;
            }
            if self.mode == Mode::Apply {
                let path = format!("{NODES}/{name}");
                self.retry.run(|| self.api.delete(&path)).await?;
            }
            self.effects.changes.push(Change::new(Action::Remove, "Node", name).because("it has left STATIC_NODES"));
        }
        Ok(())
    }

    async fn add_renamed_labels(&mut self) -> Result<()> {
        for (old, new) in RENAMED_NODE_LABELS {
            let (selector, patch) = (format!("{old}=true,{new}!=true"), json!({"metadata": {"labels": {new: "true"}}}));
            for name in self.retry.run(|| self.api.list(NODES, &selector, name_of)).await? {
                if self.mode == Mode::Apply {
                    let path = format!("{NODES}/{name}");
                    self.retry.run(|| self.api.patch(&path, &patch)).await?;
                }
                self.effects.changes.push(Change::new(Action::Update, "Node", name).because(format!("label {new}")));
            }
        }
        Ok(())
    }
}

/// Whether a merge patch of `fields` would change nothing.
fn already_has(found: &Value, fields: &Value) -> bool {
    let mut patched = found.clone();
    json_patch::merge(&mut patched, fields);
    patched == *found
}

fn name_of(node: &Value) -> String {
    node["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
