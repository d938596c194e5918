use serde_json::{Value, json};

use super::*;
use crate::format::yaml;
use crate::model::Bundle;
use crate::model::testing::{Fixture, pem, text_at};

const DNS: &str = "ENABLE_CLUSTER_DNS: true\nDNS_DOMAIN: example.test\nDNS_SERVER_IP: 10.0.0.10\n";
const FLUENTD: &str = "ENABLE_NODE_LOGGING: true\nLOGGING_DESTINATION: gcp\n";
const KONNECTIVITY: &str = "PREPARE_KONNECTIVITY_SERVICE: true\nRUN_KONNECTIVITY_PODS: true\n";
const SIDECAR: &str = "ENABLE_PROMETHEUS_TO_SD: true\nPROMETHEUS_TO_SD_PREFIX: p\nPROMETHEUS_TO_SD_ENDPOINT: e\n";

fn fixture(version: &str, env: &str) -> Fixture {
    let mut fixture = Fixture::new(version, &format!("KUBERNETES_MASTER: true\nKUBERNETES_MASTER_NAME: api\n{env}"));
    fixture.release.bundle = Some(Bundle { folder: concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/addons").into() });
    fixture
}

fn master(version: &str, env: &str) -> Vec<Resource> {
    fixture(version, env).run(resources).unwrap()
}

fn addon(made: &[Resource], file: &str) -> Option<Value> {
    text_at(made, &format!("{}/{file}", addon::FOLDER)).map(|text| yaml::read_documents(&text).unwrap().remove(0))
}

fn warnings(made: &[Resource]) -> Vec<&str> {
    made.iter().filter_map(|made| if let Resource::Warning(text) = made { Some(&**text) } else { None }).collect()
}

#[test]
fn an_addon_is_there_only_while_its_keys_and_the_release_want_it() {
    let policies = "ENABLE_IP_MASQ_AGENT: true\nENABLE_POD_SECURITY_POLICY: true";
    for (version, env, file, wanted) in [
        ("1.34", "", "ip-masq-agent/agent.yaml", false),
        ("1.34", "ENABLE_IP_MASQ_AGENT: true", "ip-masq-agent/agent.yaml", true),
        ("1.34", "ENABLE_IP_MASQ_AGENT: true", "ip-masq-agent/notes.txt", false),
        ("1.24", policies, "ip-masq-agent/policy.yaml", true),
        ("1.25", policies, "ip-masq-agent/policy.yaml", false),
        ("1.23", "ENABLE_CLUSTER_UI: true", "dashboard/dashboard-deployment.yaml", true),
        ("1.24", "ENABLE_CLUSTER_UI: true", "dashboard/dashboard-deployment.yaml", false),
        ("1.34", "KUBE_PROXY_DAEMONSET: true\nKUBE_PROXY_DISABLE: true", "kube-proxy/kube-proxy-ds.yaml", false),
        ("1.34", "ENABLE_NETD: true\nCUSTOM_NETD_YAML: 'a: b'", "netd/netd.yaml", true),
    ] {
        assert_eq!(addon(&master(version, env), file).is_some(), wanted, "{version} {env}");
    }
}

#[test]
fn values_reach_their_places_and_stay_text() {
    let (dns, fluentd) = ("0-dns/kube-dns/kube-dns.yaml", "fluentd-gcp/fluentd-gcp-ds.yaml");
    let (proxy, dashboard) = ("kube-proxy/kube-proxy-ds.yaml", "dashboard/dashboard-deployment.yaml");
    let agent = "konnectivity-agent/konnectivity-agent-ds.yaml";
    let odd_proxy_word = "KUBE_PROXY_DAEMONSET: true\nKUBE_PROXY_MODE: own\nKUBEPROXY_TEST_ARGS: \"'--a=b: #c'\"";
    let detector = "KUBE_PROXY_DAEMONSET: true\nENABLE_CACHE_MUTATION_DETECTOR: true";
    let mode = "KONNECTIVITY_SERVICE_PROXY_PROTOCOL_MODE: http-connect";
    let http_connect = &format!("{KONNECTIVITY}{mode}\nKONNECTIVITY_SERVER_CA_CERT: {}", pem("CERTIFICATE"));
    let banner = "ENABLE_CLUSTER_UI: true\nCUSTOM_KUBE_DASHBOARD_BANNER: 'a: \"b\" #c'";
    for (env, file, pointer, wanted) in [
        (DNS, dns, "/values", json!(["example.test", "10.0.0.10", "170Mi"])),
        (&format!("{DNS}KUBE_ADDON_REGISTRY: mirror.test"), dns, "/image", json!("mirror.test/dns:1")),
        (&format!("{DNS}CUSTOM_KUBE_DNS_YAML: 'own: dns_domain'"), dns, "", json!({"own": "example.test"})),
        (FLUENTD, fluentd, "/containers", json!(["fluentd-gcp-config-old"])),
        (&format!("{FLUENTD}{SIDECAR}"), fluentd, "/containers/1", json!("p e")),
        (&format!("{FLUENTD}{SIDECAR}DISABLE_PROMETHEUS_TO_SD_IN_DS: true"), fluentd, "/containers/1", Value::Null),
        (detector, proxy, "/env/1", json!({"name": "KUBE_CACHE_MUTATION_DETECTOR", "value": "true"})),
        (KONNECTIVITY, agent, "/args", json!(["--host=api"])),
        (http_connect, agent, "/spec/volumes/0/name", json!("pki")),
        (banner, dashboard, "/args/1", json!("--system-banner=a: \"b\" #c")),
    ] {
        let made = master("1.23", env);
        assert_eq!(addon(&made, file).unwrap().pointer(pointer).unwrap_or(&Value::Null), &wanted, "{env}");
        assert_eq!(warnings(&made), [""; 0], "{env}");
    }
    let script = &addon(&master("1.34", odd_proxy_word), proxy).unwrap()["command"][2];
    assert_eq!(shlex::split(script.as_str().unwrap()).unwrap(), ["kube-proxy", "--v=2", "--a=b: #c"]);
}

#[test]
fn a_faulty_or_absent_addon_warns_and_the_rest_goes_on() {
    let custom_proxy = "KUBE_PROXY_DAEMONSET: true\nCUSTOM_KUBE_PROXY_YAML:";
    for (env, wanted) in [
        ("ENABLE_METRICS_SERVER: true", "the addon metrics-server is off"),
        (
            &format!("{DNS}CUSTOM_KUBE_DNS_YAML: 'a: \"{{{{ other }}}} {{{{ .Go }}}}\"'"),
            "no value for the markers other",
        ),
        (&format!("{custom_proxy} 'a: {{{{other}}}}'"), "no value for the markers other"),
        (&format!("{custom_proxy} 'a: ['"), "kube-proxy-ds.yaml: is left as it is"),
    ] {
        let made = master("1.34", env);
        assert!(matches!(warnings(&made)[..], [only] if only.contains(wanted)), "{env}: {:?}", warnings(&made));
    }
}

#[test]
fn the_manager_gets_its_lists_as_text_and_a_login() {
    let made = master("1.34", "ADDON_MANAGER_PRUNE_WHITELIST: 'a/v1/B #c'");
    let pod = made.iter().find_map(|made| if let Resource::Pod(pod) = made { Some(pod) } else { None }).unwrap();
    assert_eq!(pod.manifest["spec"]["containers"][0]["env"][0]["value"], "a/v1/B #c");
    assert!(text_at(&made, "/etc/srv/kubernetes/addon-manager/kubeconfig").is_some());
}

#[test]
fn extra_addons_are_readable_by_the_manager_alone() {
    let fixture = fixture("1.34", "");
    let made = resources(&Context { extra_addons: Some(b"{}"), ..fixture.context() }).unwrap();
    let Some(Resource::File(file)) = made.last() else { panic!("the extra addons come last") };
    assert_eq!(file.path, "/etc/kubernetes/addons/gce-extras/extras.json");
    assert_eq!((&*file.content, file.access), (&b"{}"[..], Access::Secret { group: Some(2002) }));
}
