//! What would stop the kubelet at its start, or keep it from registering.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::format::flags::flags;
use crate::format::yaml;
use crate::settings::keys::KUBELET_ARGS;
use crate::settings::{Fault, Settings};

pub const CONFIG: &str = "kubelet-config";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Of the labels beneath `kubernetes.io` and `k8s.io`, a kubelet may give itself only these, and those in [`OWN_DOMAINS`].
const OWN_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
const OWN_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];

/// A cause, and its remedy.
type Broken = (&'static str, &'static str);

const NAME_RULE: &str = "use up to 63 letters, digits and -._, with a letter or digit at each end";

pub fn check(settings: &Settings) -> Vec<Fault> {
    let mut faults = Vec::from_iter(config(settings).err());
    let fault = |what: &str, item: &str, (cause, remedy): Broken| {
        settings.fault(KUBELET_ARGS.name, format!("the {what} {item:?} {cause}"), remedy)
    };
    for (name, value) in flags(&settings[KUBELET_ARGS]) {
        if name == "node-labels" {
            let labels = value.split(',').filter(|item| !item.is_empty());
            faults.extend(labels.filter_map(|item| Some(fault("node label", item, label(item).err()?))));
            if value.split(',').any(str::is_empty) {
                let cause = "--node-labels has an empty label, which the kubelet skips";
                faults.push(settings.fault(KUBELET_ARGS.name, cause, "remove the extra comma").warning());
            }
        } else if name == "register-with-taints" && !value.is_empty() {
            let mut seen = BTreeSet::new();
            faults
                .extend(value.split(',').filter_map(|item| Some(fault("taint", item, taint(item, &mut seen).err()?))));
        }
    }
    faults
}

/// The kubelet's configuration, or null if there is none.
pub fn config(settings: &Settings) -> Result<Value, Fault> {
    let Some(text) = settings.attribute(CONFIG) else { return Ok(Value::Null) };
    let fault = |cause| Fault::in_attribute(CONFIG, cause, "write one KubeletConfiguration in YAML or JSON");
    let documents = yaml::read_documents(text).map_err(|error| Fault { line: error.line, ..fault(error.cause) })?;
    documents.into_iter().next().filter(Value::is_object).ok_or_else(|| fault("is not a map of fields"))
}

fn label(item: &str) -> Result<(), Broken> {
    let (key, value) = item.split_once('=').ok_or(("has no =", "write KEY=VALUE, where the value may be empty"))?;
    let key = key.trim();
    pair(key, value.trim())?;
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let within = |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    if ["kubernetes.io", "k8s.io"].iter().any(within) && !OWN_DOMAINS.iter().any(within) && !OWN_LABELS.contains(&key) {
        return Err(("is one that a kubelet may not give itself", "use node.kubernetes.io/ or a domain of your own"));
    }
    Ok(())
}

fn taint<'a>(item: &'a str, seen: &mut BTreeSet<(&'a str, &'a str)>) -> Result<(), Broken> {
    const FORM: &str = "write KEY=VALUE:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute";
    let with_effect = item.rsplit_once(':').filter(|(_, effect)| EFFECTS.contains(effect));
    let (rest, effect) = with_effect.ok_or(("has no known effect", FORM))?;
    let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
    pair(key, value)?;
    if seen.insert((key, effect)) { Ok(()) } else { Err(("repeats a key and its effect", "remove one of the two")) }
}

fn pair(key: &str, value: &str) -> Result<(), Broken> {
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    let is_domain_part = |part: &str| is_edged(part, "-") && !part.contains(char::is_uppercase);
    if domain.is_some_and(|domain| domain.len() > 253 || !domain.split('.').all(is_domain_part)) {
        return Err(("has a prefix that is not a domain name", "write one in lower case, such as example.com/"));
    }
    let is_name = |text: &str| text.len() <= 63 && is_edged(text, "-._");
    if !is_name(name) {
        return Err(("has a name that Kubernetes does not allow", NAME_RULE));
    }
    if !value.is_empty() && !is_name(value) {
        return Err(("has a value that Kubernetes does not allow", NAME_RULE));
    }
    Ok(())
}

/// Letters and digits, with `punctuation` only between them.
fn is_edged(text: &str, punctuation: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || punctuation.contains(c))
}
