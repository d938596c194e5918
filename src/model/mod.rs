//! What the machine should have. Each component is a pure function from a [`Context`] to resources.

mod accounts;
pub mod artifacts;
mod context;
pub mod firewall;
mod flags;
mod machine;
mod mount;
pub mod network;
pub mod patches;
pub mod paths;
pub mod pod;
mod release;
pub mod storage;
mod workload;

mod addons;
mod apiserver;
mod autoscaler;
mod cloud;
mod cloud_controller_manager;
pub mod cluster;
mod containerd;
mod control_plane;
mod controller_manager;
pub mod credentials;
mod docker;
mod etcd;
mod etcd_tls;
mod health_monitor;
mod image_credentials;
mod konnectivity;
mod kube_proxy;
mod kubelet;
mod load_balancer;
mod logins;
mod logs;
pub mod master_disk;
mod os;
mod pd_csi;
pub mod pki;
mod problem_detector;
mod pv_recycler;
mod runtime;
mod scheduler;
pub mod service;
pub mod takeover;
mod units;
pub mod user_data;

pub use accounts::{Account, Tokens};
pub use addons::EXTRA_ADDONS;
use anyhow::Result;
pub use context::Context;
pub use flags::Flags;
pub use machine::Machine;
pub use mount::Mount;
pub use release::{Bundle, Release};
pub use runtime::Runtime;
pub use workload::{PodTemplate, Workload};

use crate::plan::Resource;
use crate::settings::Refused;

type Component = fn(&Context) -> Result<Vec<Resource>>;

#[rustfmt::skip]
const EVERY_MACHINE: &[Component] = &[
    pki::resources,
    os::resources,
    network::resources,
    runtime::resources,
    kubelet::resources,
    image_credentials::resources,
    logs::resources,
    service::resources,
];

#[rustfmt::skip]
const MASTER: &[Component] = &[
    master_disk::resources,
    logins::resources,
    cloud::resources,
    etcd::resources,
    apiserver::resources,
    konnectivity::resources,
    controller_manager::resources,
    pv_recycler::resources,
    cloud_controller_manager::resources,
    scheduler::resources,
    autoscaler::resources,
    load_balancer::resources,
    pd_csi::resources,
    cluster::resources,
    addons::resources,
];

#[rustfmt::skip]
const NODE: &[Component] = &[
    kube_proxy::resources,
    problem_detector::resources,
];

/// The resources of every component. Refused settings are gathered from all of them.
pub fn resources(cx: &Context) -> Result<Vec<Resource>> {
    let (mut resources, mut faults) = (Vec::new(), Vec::new());
    for component in EVERY_MACHINE.iter().chain(if cx.settings.is_master() { MASTER } else { NODE }) {
        match component(cx) {
            Ok(more) => resources.extend(more),
            Err(error) => {
                let Refused(more) = error.downcast()?;
                let new: Vec<_> = more.into_iter().filter(|fault| !faults.contains(fault)).collect();
                faults.extend(new);
            }
        }
    }
    resources.extend(takeover::resources(cx, &resources));
    if faults.is_empty() { Ok(resources) } else { Err(Refused(faults).into()) }
}

#[cfg(test)]
pub mod testing;
