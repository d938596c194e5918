//! Tokens that would not let their user in.

use crate::settings::keys::*;
use crate::settings::value::Secret;
use crate::settings::{Fault, Key, Settings};

const TOKENS: [Key<Option<Secret>>; 7] = [
    KUBE_BEARER_TOKEN,
    KUBE_PROXY_TOKEN,
    NODE_PROBLEM_DETECTOR_TOKEN,
    KUBE_BOOTSTRAP_TOKEN,
    GCE_GLBC_TOKEN,
    KONNECTIVITY_SERVER_TOKEN,
    MONITORING_TOKEN,
];

pub fn check(settings: &Settings) -> Vec<Fault> {
    let given = TOKENS.iter().filter_map(|&key| Some((key.name, settings[key].as_ref()?.expose())));
    let mut faults = Vec::new();
    for (index, (key, token)) in given.clone().enumerate() {
        // The API server cuts the Authorization header at spaces.
        if token.contains(' ') || token.trim_end() != token {
            let cause = "holds a space, so the API server never accepts it as a bearer token";
            faults.push(settings.fault(key, cause, "remove the spaces in and around it").warning());
        }
        if let Some((first, _)) = given.clone().take(index).find(|(_, other)| *other == token) {
            let cause = format!("is the same as {first}, and a token logs in as only one user");
            let fault = settings.fault(key, cause, "give each user a token of its own");
            faults.push(super::error_if(settings.is_master(), fault));
        }
    }
    faults
}
