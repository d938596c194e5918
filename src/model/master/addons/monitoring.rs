//! Addons that gather logs, metrics and node problems, and the dashboard that shows them.

use super::{Addon, Edit, copied};
use crate::model::Context;
use crate::model::node::runtime;
use crate::settings::keys::*;

const SIDECAR_SECTION: &str = "PROMETHEUS_TO_SD";

pub fn addons(cx: &Context) -> Vec<Addon> {
    let settings = cx.settings;
    let logs_go_to = |place| settings[ENABLE_CLUSTER_LOGGING] && &*settings[LOGGING_DESTINATION] == place;
    let standalone = settings.has_standalone_problem_detector();
    let mut addons = copied([
        ("node-problem-detector", &*settings[ENABLE_NODE_PROBLEM_DETECTOR] == "daemonset"),
        ("node-problem-detector/standalone", standalone && settings.is_set(NODE_PROBLEM_DETECTOR_TOKEN)),
    ]);
    if standalone {
        addons.push(
            Addon::new("node-problem-detector/kubelet-user-standalone").with_policies_of("node-problem-detector"),
        );
    }
    if settings[ENABLE_METRICS_SERVER] {
        addons.push(metrics_server(cx));
    }
    if settings.sends_logs_to_gcp() {
        addons.push(fluentd_gcp(cx));
    }
    if logs_go_to("elasticsearch") && settings[ENABLE_NODE_LOGGING] {
        addons.push(Addon::new("fluentd-elasticsearch").edit("fluentd-es-configmap.yaml", fluentd_sources(cx)));
    }
    if logs_go_to("gcp") && &*settings[ENABLE_METADATA_AGENT] == "stackdriver" {
        addons.push(metadata_agent(cx));
    }
    if cx.release.before(24) && settings[ENABLE_CLUSTER_UI] {
        addons.push(dashboard(cx));
    }
    addons
}

/// Fills in the container that sends an addon's metrics to Cloud Monitoring, or leaves it out.
pub fn sidecar(cx: &Context, edit: Edit) -> Edit {
    match cx.settings[ENABLE_PROMETHEUS_TO_SD] {
        true => edit
            .marker("prometheus_to_sd_prefix", &cx.settings[PROMETHEUS_TO_SD_PREFIX])
            .marker("prometheus_to_sd_endpoint", &cx.settings[PROMETHEUS_TO_SD_ENDPOINT]),
        false => edit.without_section(SIDECAR_SECTION),
    }
}

pub fn daemon_set_sidecar(cx: &Context, edit: Edit) -> Edit {
    if cx.settings[DISABLE_PROMETHEUS_TO_SD_IN_DS] { edit.without_section(SIDECAR_SECTION) } else { sidecar(cx, edit) }
}

fn metrics_server(cx: &Context) -> Addon {
    let (memory, nodes) =
        if cx.settings[ENABLE_SYSTEM_ADDON_RESOURCE_OPTIMIZATIONS] { ("35Mi", "5") } else { ("40Mi", "16") };
    let size = Edit::default()
        .marker("base_metrics_server_cpu", "40m")
        .marker("base_metrics_server_memory", memory)
        .marker("metrics_server_memory_per_node", "4")
        .marker("metrics_server_min_cluster_size", nodes);
    Addon::new("metrics-server").edit("metrics-server-deployment.yaml", size)
}

fn fluentd_gcp(cx: &Context) -> Addon {
    let settings = cx.settings;
    let model = &*settings[LOGGING_STACKDRIVER_RESOURCE_TYPES];
    let (new, old) = ("fluentd-gcp-configmap.yaml", "fluentd-gcp-configmap-old.yaml");
    let (config_name, used, unused) =
        if model == "new" { ("fluentd-gcp-config", new, old) } else { ("fluentd-gcp-config-old", old, new) };
    let config = match settings[ENABLE_NODE_JOURNAL] {
        true => fluentd_sources(cx),
        false => fluentd_sources(cx).without_section("NODE_JOURNAL"),
    };
    let versioned = Edit::default().marker("fluentd_gcp_yaml_version", &settings[FLUENTD_GCP_YAML_VERSION]);
    let daemon_set = versioned
        .clone()
        .marker("fluentd_gcp_configmap_name", config_name)
        .marker("fluentd_gcp_version", &settings[FLUENTD_GCP_VERSION]);
    let events = Edit::default()
        .marker("exporter_sd_resource_model", model)
        .marker("exporter_sd_endpoint", &settings[STACKDRIVER_ENDPOINT]);
    Addon::new("fluentd-gcp")
        .edit(used, config)
        .edit(unused, Edit::unused_file())
        .edit("fluentd-gcp-ds.yaml", daemon_set_sidecar(cx, daemon_set))
        .edit("scaler-deployment.yaml", versioned)
        .edit("event-exporter.yaml", sidecar(cx, events))
}

fn fluentd_sources(cx: &Context) -> Edit {
    let service = cx.settings[FLUENTD_CONTAINER_RUNTIME_SERVICE].as_deref().unwrap_or_else(|| runtime::name(cx));
    Edit::default()
        .marker("fluentd_container_runtime_service", service)
        .marker("container_runtime_endpoint", runtime::endpoint(cx).trim_start_matches("unix://"))
}

fn metadata_agent(cx: &Context) -> Addon {
    let requests = [
        METADATA_AGENT_CPU_REQUEST,
        METADATA_AGENT_MEMORY_REQUEST,
        METADATA_AGENT_CLUSTER_LEVEL_CPU_REQUEST,
        METADATA_AGENT_CLUSTER_LEVEL_MEMORY_REQUEST,
    ];
    let edit =
        requests.iter().fold(Edit::default(), |edit, &key| edit.marker(&key.name.to_lowercase(), &cx.settings[key]));
    Addon::new("metadata-agent/stackdriver").edit("metadata-agent.yaml", edit)
}

fn dashboard(cx: &Context) -> Addon {
    let edit = cx.settings[CUSTOM_KUBE_DASHBOARD_BANNER].as_ref().map(|banner| {
        let arguments = vec![format!("--system-banner={banner}"), "--system-banner-severity=WARNING".to_owned()];
        Edit::default().items_at("# PLATFORM-SPECIFIC ARGS HERE", arguments)
    });
    Addon::new("dashboard").edit("dashboard-deployment.yaml", edit.unwrap_or_default())
}
