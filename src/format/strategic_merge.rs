//! Kubernetes' strategic merge patch, for pods and the objects that hold a pod template.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_ITEMS: &str = "$deleteFromPrimitiveList/";

/// How the items of a list are told apart.
#[derive(Clone, Copy, PartialEq)]
enum Identity {
    Field(&'static str),
    WholeItem,
}

/// `None` for the lists that a patch replaces whole, such as `command` and `tolerations`.
fn identity(list: &str) -> Option<Identity> {
    Some(Identity::Field(match list {
        "containers" | "initContainers" | "ephemeralContainers" | "env" | "volumes" => "name",
        "imagePullSecrets" | "resourceClaims" | "schedulingGates" => "name",
        "ports" => "containerPort",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "ownerReferences" => "uid",
        "finalizers" => return Some(Identity::WholeItem),
        _ => return None,
    }))
}

impl Identity {
    fn of(self, item: &Value) -> Result<String> {
        match self {
            Self::Field(field) => Ok(item.get(field).with_context(|| format!("an item has no {field}"))?.to_string()),
            Self::WholeItem => Ok(item.to_string()),
        }
    }

    /// Where each identity first stands.
    fn places(self, items: &[Value]) -> Result<HashMap<String, usize>> {
        items.iter().enumerate().rev().map(|(place, item)| Ok((self.of(item)?, place))).collect()
    }
}

/// Errors name fields, and never quote a value.
pub fn apply(target: &mut Value, patch: &Value) -> Result<()> {
    let patch = patch.as_object().context("it is not a map of fields")?;
    let kept = match patch.get(DIRECTIVE).map(Value::as_str) {
        None => target.as_object_mut().map(std::mem::take),
        Some(Some("replace")) => None,
        Some(Some("delete")) => {
            *target = Map::new().into();
            return Ok(());
        }
        Some(_) => bail!("{DIRECTIVE} is neither replace nor delete"),
    };
    let mut fields = kept.unwrap_or_default();
    merge_fields(&mut fields, patch)?;
    *target = fields.into();
    Ok(())
}

fn merge_fields(target: &mut Map<String, Value>, patch: &Map<String, Value>) -> Result<()> {
    let is_directive =
        |name: &str| [DIRECTIVE, RETAIN, ORDER, DELETE_ITEMS].iter().any(|start| name.starts_with(start));
    let fields = || patch.iter().filter(|(name, _)| !is_directive(name));
    if let Some(retained) = patch.get(RETAIN) {
        let retained: HashSet<_> = items(retained, RETAIN)?.iter().filter_map(Value::as_str).collect();
        let is_listed = |(name, value): (&String, &Value)| value.is_null() || retained.contains(name.as_str());
        ensure!(fields().all(is_listed), "{RETAIN} leaves out a field that the patch sets");
        target.retain(|name, _| retained.contains(name.as_str()));
    }
    let orders = patch.iter().filter_map(|(name, order)| Some((name.strip_prefix(ORDER)?, order)));
    let orders: Vec<_> = orders.map(|(name, order)| (name, order, target.get(name).cloned())).collect();

    for (name, value) in fields() {
        match (value, identity(name)) {
            (Value::Null, _) => drop(target.shift_remove(name)),
            (Value::Object(_), _) => apply(target.entry(name).or_insert(Value::Null), value).context(name.clone())?,
            (Value::Array(items), Some(identity)) => {
                let old = target.get(name).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
                let merged = merge_items(old, items, identity).context(name.clone())?;
                target.insert(name.clone(), merged.into());
            }
            _ => drop(target.insert(name.clone(), value.clone())),
        }
    }
    for (name, order, before) in orders {
        if let Some(Value::Array(list)) = target.get_mut(name) {
            let before = before.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let identity = identity(name).unwrap_or(Identity::WholeItem);
            *list = arrange(std::mem::take(list), items(order, ORDER)?, before, identity).context(name.to_owned())?;
        }
    }
    for (name, unwanted) in patch.iter().filter_map(|(name, list)| Some((name.strip_prefix(DELETE_ITEMS)?, list))) {
        let unwanted: HashSet<_> = items(unwanted, DELETE_ITEMS)?.iter().collect();
        if let Some(Value::Array(list)) = target.get_mut(name) {
            list.retain(|item| !unwanted.contains(item));
        }
    }
    Ok(())
}

fn items<'a>(list: &'a Value, directive: &str) -> Result<&'a [Value]> {
    Ok(list.as_array().with_context(|| format!("{directive} is not a list"))?)
}

fn merge_items(old: &[Value], patch: &[Value], identity: Identity) -> Result<Vec<Value>> {
    let (mut old, mut given, mut deleted) = (old.to_vec(), Vec::new(), HashSet::new());
    for item in patch {
        match item.get(DIRECTIVE).map(Value::as_str) {
            None => given.push(item.clone()),
            Some(Some("delete")) => drop(deleted.insert(identity.of(item)?)),
            Some(Some("replace")) => old.clear(),
            Some(_) => bail!("{DIRECTIVE} is neither replace nor delete"),
        }
    }
    old.retain(|item| !identity.of(item).is_ok_and(|id| deleted.contains(&id)));
    let (mut merged, mut places) = (old.clone(), identity.places(&old)?);
    for item in &given {
        let place = *places.entry(identity.of(item)?).or_insert(merged.len());
        if place == merged.len() {
            merged.push(item.clone());
        }
        if item.is_object() {
            apply(&mut merged[place], item)?;
        }
    }
    arrange(merged, &given, &old, identity)
}

/// Items that `order` names take its order. Each other item stays ahead of those that it was ahead of `before`,
/// unless a new one comes first.
fn arrange(items: Vec<Value>, order: &[Value], before: &[Value], identity: Identity) -> Result<Vec<Value>> {
    let (order, before) = (identity.places(order)?, identity.places(before)?);
    let (mut named, mut others) = (Vec::new(), Vec::new());
    for item in items {
        let id = identity.of(&item)?;
        match order.get(&id) {
            Some(rank) => named.push((rank, before.get(&id), item)),
            None => others.push((before.get(&id), item)),
        }
    }
    named.sort_by_key(|(rank, ..)| *rank);
    let (mut arranged, mut others) = (Vec::new(), others.into_iter().peekable());
    for (_, place, item) in named {
        while let Some((_, other)) = others.next_if(|(other, _)| other.is_some() && *other < place) {
            arranged.push(other);
        }
        arranged.push(item);
    }
    arranged.extend(others.map(|(_, other)| other));
    Ok(arranged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::yaml::read_documents;

    /// `integration/test_patches.py` holds kubectl to the same cases.
    #[test]
    fn patches_give_what_kubectl_gives() {
        let mut documents = read_documents(include_str!("../../testdata/strategic-merge.yaml")).unwrap();
        let pod = documents.remove(0);
        for case in documents {
            let mut patched = pod.clone();
            let result = apply(&mut patched, &case["patch"]);
            match case["at"].as_str() {
                Some(pointer) => assert_eq!((result.ok(), patched.pointer(pointer)), (Some(()), case.get("is"))),
                None => assert!(result.is_err(), "{}", case["case"]),
            }
        }
    }
}
