//! kube-scheduler.

use anyhow::Result;

use super::{Account, Context, Flags, PodTemplate, Workload, paths};
use crate::format::template::Markers;
use crate::plan::{File, Health, Resource, RunAs};
use crate::settings::keys::*;

const NAME: &str = "kube-scheduler";
const CONFIG: &str = "/etc/srv/kubernetes/kube-scheduler/config";
const POLICY: &str = "/etc/srv/kubernetes/kube-scheduler/policy-config";

pub fn resources(cx: &Context) -> Result<Vec<Resource>> {
    let (settings, release) = (cx.settings, cx.release);
    let kubeconfig = paths::kubeconfig(NAME);
    let mut resources = cx.login(NAME, Account::SCHEDULER)?;

    let mut args = Flags::new()
        .words(&settings[SCHEDULER_TEST_LOG_LEVEL])
        .words(&settings[SCHEDULER_TEST_ARGS])
        .set_if_some("feature-gates", settings.given(FEATURE_GATES))
        .when(release.since(31), |args| {
            args.set_if_some("emulated-version", settings[KUBE_EMULATED_VERSION].as_ref().map(|v| format!("kube={v}")))
        })
        .when(release.before(22), |args| {
            args.set_if_some("algorithm-provider", settings[SCHEDULING_ALGORITHM_PROVIDER].as_ref())
        });
    if let Some(config) = &settings[KUBE_SCHEDULER_CONFIG] {
        resources.push(File::public(CONFIG, format!("{config}\n")).into());
        args = args.set("config", CONFIG);
    } else {
        args = args.set("kubeconfig", &kubeconfig);
        if release.before(23)
            && let Some(policy) = &settings[SCHEDULER_POLICY_CONFIG]
        {
            resources.push(File::public(POLICY, format!("{policy}\n")).into());
            args = args.switch("use-legacy-policy-config").set("policy-config-file", POLICY);
        }
    }
    let args = args.when(release.since(19), |args| {
        args.set("authentication-kubeconfig", &kubeconfig).set("authorization-kubeconfig", &kubeconfig)
    });

    let (uid, gid) = (settings[KUBE_SCHEDULER_RUNASUSER], settings[KUBE_SCHEDULER_RUNASGROUP]);
    let markers = Markers::default()
        .text("cpurequest", &settings[KUBE_SCHEDULER_CPU_REQUEST])
        .syntax("runAsUser", uid)
        .syntax("runAsGroup", gid);
    let scheduler = Workload {
        name: NAME,
        program: NAME,
        args,
        user: Some(RunAs { uid, gid, groups: Vec::new() }),
        log: Some("/var/log/kube-scheduler.log".to_owned()),
        health: Some(Health { url: "https://127.0.0.1:10259/healthz".to_owned() }),
        pod: PodTemplate { name: "kube-scheduler.manifest", markers, ..PodTemplate::default() },
        ..Workload::default()
    };
    resources.extend(scheduler.resources(cx)?);
    Ok(resources)
}
