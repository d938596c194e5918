use crate::settings::value::*;

const NEVER: &str = "kube-up writes it, and nothing on a machine reads it";
const SIGNS: &str = "only kube-up signs with it";
const ADMIN: &str = "it is for the administrator's own kubeconfig";
const HEAPSTER: &str = "no release has Heapster any more";
const REGISTRY: &str = "a registry outside the cluster";
const RKT: &str = "containerd";
const OPENCONTRAIL: &str = "a CNI plugin, installed as an addon";

keys! { "Keys without effect":
    /// Leader election among addon managers.
    ADDON_MANAGER_LEADER_ELECTION: Document, unused(NEVER);
    /// The key of the aggregation layer's authority.
    AGGREGATOR_CA_KEY: Secret, unused(SIGNS);
    /// The key of the volume labelling webhook's authority.
    CLOUD_PVL_ADMISSION_CA_KEY: Secret, unused(SIGNS);
    /// The key of etcd's authority.
    ETCD_CA_KEY: Secret, unused(SIGNS);
    /// The key of the konnectivity server's authority.
    KONNECTIVITY_SERVER_CA_KEY: Secret, unused(SIGNS);
    /// The administrator's client certificate.
    KUBECFG_CERT: Secret, unused(ADMIN);
    /// Its key.
    KUBECFG_KEY: Secret, unused(ADMIN);
    /// Describes a node to the cluster autoscaler.
    AUTOSCALER_ENV_VARS: Document, unused("the autoscaler reads it from the instance template");
    /// The cluster's name.
    CLUSTER_NAME: Document, unused(NEVER);
    /// The cluster's region.
    REGION: Document, unused(NEVER);
    /// The cluster's zone.
    ZONE: Document, unused(NEVER);
    /// The addresses of a master's pods.
    MASTER_IP_RANGE: Ranges, unused(NEVER);
    /// When kube-env was made.
    ENV_TIMESTAMP: Document, unused(NEVER);
    /// How a pod reaches itself through a Service.
    HAIRPIN_MODE: Document, unused("the kubelet takes it from `kubelet-config`");
    /// The most pods on a node.
    MAX_PODS_PER_NODE: Document, unused("the kubelet takes it from `KUBELET_ARGS`");
    /// Docker's verbosity argument.
    DOCKER_TEST_LOG_LEVEL: Document, unused("`TEST_CLUSTER` and `EXTRA_DOCKER_OPTS` set it");
    /// Prepares a node for storage tests.
    E2E_STORAGE_TEST_ENVIRONMENT: Document, unused(NEVER);
    /// The number of Elasticsearch pods.
    ELASTICSEARCH_LOGGING_REPLICAS: Document, unused(NEVER);
    /// Heapster's CPU.
    HEAPSTER_GCP_BASE_CPU: Document, unused(HEAPSTER);
    /// Heapster's memory.
    HEAPSTER_GCP_BASE_MEMORY: Document, unused(HEAPSTER);
    /// Heapster's CPU for each node.
    HEAPSTER_GCP_CPU_PER_NODE: Document, unused(HEAPSTER);
    /// Heapster's memory for each node.
    HEAPSTER_GCP_MEMORY_PER_NODE: Document, unused(HEAPSTER);
    /// The API server's verbosity argument.
    APISERVER_TEST_LOG_LEVEL: Document, obsolete("`API_SERVER_TEST_LOG_LEVEL`");
    /// The first form of audit logging.
    ENABLE_APISERVER_BASIC_AUDIT: Document, obsolete("`ENABLE_APISERVER_ADVANCED_AUDIT`");
    /// Reads etcd by quorum.
    ETCD_QUORUM_READ: Document, obsolete("nothing, since every read now is");
    /// Made room for critical pods.
    ENABLE_RESCHEDULER: Document, obsolete("pod priority and preemption, which are built in");
    /// Chose where Heapster stored metrics.
    ENABLE_CLUSTER_MONITORING: Document, obsolete("`ENABLE_METRICS_SERVER`");
    /// Ran an image registry in the cluster.
    ENABLE_CLUSTER_REGISTRY: Document, obsolete(REGISTRY);
    /// That registry's disk.
    CLUSTER_REGISTRY_DISK: Document, obsolete(REGISTRY);
    /// The size of that disk.
    CLUSTER_REGISTRY_DISK_SIZE: Document, obsolete(REGISTRY);
    /// Let the kubelet fetch static pods.
    ENABLE_MANIFEST_URL: Document, obsolete("`staticPodURL` in `kubelet-config`");
    /// Where it fetched them.
    MANIFEST_URL: Document, obsolete("`staticPodURL` in `kubelet-config`");
    /// The header that it sent.
    MANIFEST_URL_HEADER: Secret, obsolete("`staticPodURLHeader` in `kubelet-config`");
    /// When the kubelet evicts pods.
    EVICTION_HARD: Document, obsolete("`evictionHard` in `kubelet-config`");
    /// The token that all kubelets shared.
    KUBELET_TOKEN: Secret, obsolete("`KUBELET_CERT` and `KUBELET_KEY`");
    /// Pulled test images ahead of time.
    PREPULL_E2E_IMAGES: Document, obsolete("a DaemonSet of your own");
    /// Chose Docker or rkt.
    KUBERNETES_CONTAINER_RUNTIME: Document, obsolete("`CONTAINER_RUNTIME`");
    /// rkt's program.
    RKT_PATH: Document, obsolete(RKT);
    /// rkt's first stage.
    RKT_STAGE1_IMAGE: Document, obsolete(RKT);
    /// rkt's version.
    RKT_VERSION: Document, obsolete(RKT);
    /// The tag of the release's images.
    KUBE_IMAGE_TAG: Document, obsolete("the tags in the server archive, or `KUBE_VERSION`");
    /// The cluster's identifier for load balancers.
    KUBE_UID: Document, obsolete("the `ingress-uid` ConfigMap");
    /// OpenContrail's version.
    OPENCONTRAIL_TAG: Document, obsolete(OPENCONTRAIL);
    /// The version of its Kubernetes plugin.
    OPENCONTRAIL_KUBERNETES_TAG: Document, obsolete(OPENCONTRAIL);
    /// Its public addresses.
    OPENCONTRAIL_PUBLIC_SUBNET: Document, obsolete(OPENCONTRAIL);
    /// The archive of Salt states.
    SALT_TAR_URL: Document, obsolete("`KUBE_MANIFESTS_TAR_URL`");
    /// Its hash.
    SALT_TAR_HASH: Document, obsolete("`KUBE_MANIFESTS_TAR_HASH`");
    /// Made the kernel panic on a soft lockup.
    SOFTLOCKUP_PANIC: Document, obsolete("the sysctl `kernel.softlockup_panic`");
}
