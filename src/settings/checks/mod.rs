//! Faults that no single key's type can show. They run before every apply, so each is cheap.
//!
//! A fault is an error only where this machine could not work with it.

mod certificates;
mod dropped;
mod gates;
mod kubelet;
mod ranges;
#[cfg(test)]
mod tests;
mod tokens;

use super::keys::KUBE_VERSION;
use super::{Fault, Refused, Settings, Version};

impl Settings {
    pub(super) fn check(&self) -> Vec<Fault> {
        let mut faults = ranges::check(self);
        faults.extend(certificates::check(self, jiff::Timestamp::now()));
        faults.extend(tokens::check(self));
        faults.extend(kubelet::check(self));
        faults.extend(self.peek(KUBE_VERSION).iter().flat_map(|version| dropped::check(self, version)));
        faults
    }

    /// Refuses the flags, gates and admission plugins that the release no longer has.
    pub fn check_release(&self, version: &Version) -> Result<(), Refused> {
        let faults = dropped::check(self, version);
        if faults.is_empty() { Ok(()) } else { Err(Refused(faults)) }
    }
}

fn error_if(is_fatal: bool, fault: Fault) -> Fault {
    if is_fatal { fault } else { fault.warning() }
}
