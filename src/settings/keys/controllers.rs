use crate::settings::value::*;

keys! { "Controllers":
    /// The log level flag of both controller managers. By default the release's.
    CONTROLLER_MANAGER_TEST_LOG_LEVEL: Words;
    /// More arguments for both controller managers.
    CONTROLLER_MANAGER_TEST_ARGS: Words;
    /// More arguments for kube-controller-manager alone.
    KUBE_CONTROLLER_MANAGER_TEST_ARGS: Words, releases("1.19 and later");
    /// The controllers of kube-controller-manager and, up to 1.26, of cloud-controller-manager.
    RUN_CONTROLLERS: List;
    /// The controllers of cloud-controller-manager.
    RUN_CCM_CONTROLLERS: List, releases("1.27 and later");
    /// Whether each node is given a pod range.
    ALLOCATE_NODE_CIDRS: Option<bool>;
    /// Takes pod ranges from GCE's alias addresses, in place of routes.
    ENABLE_IP_ALIASES: bool;
    /// The allocator of those ranges, such as `CloudAllocator`.
    NODE_IPAM_MODE: Option<Word>, required(|s| s.is_master() && s[ENABLE_IP_ALIASES]);
    /// The number of Services whose load balancers are updated at once.
    CONCURRENT_SERVICE_SYNCS: Option<u32>;
    /// The number of ended pods that are kept.
    TERMINATED_POD_GC_THRESHOLD: Option<Word>;
    /// How long signed certificates last, such as `8760h`.
    CLUSTER_SIGNING_DURATION: Option<Word>;
    /// `false` makes the pod autoscaler read Heapster, in place of the metrics API.
    HPA_USE_REST_CLIENTS: Option<bool>, releases("1.18 to 1.21");
    /// Where the pod that wipes recycled volumes is described. By default beside the release's templates.
    PV_RECYCLER_OVERRIDE_TEMPLATE: Option<AbsolutePath>;
    /// The CPU request of kube-controller-manager's pod.
    KUBE_CONTROLLER_MANAGER_CPU_REQUEST: Word = "200m";
    /// Its user id.
    KUBE_CONTROLLER_MANAGER_RUNASUSER: Option<u32>, releases("1.19 and later");
    /// Its group id. The two count only together.
    KUBE_CONTROLLER_MANAGER_RUNASGROUP: Option<u32>, releases("1.19 and later");
    /// The names in `FEATURE_GATES` that cloud-controller-manager knows. It gets no others.
    CCM_FEATURE_GATES: List, releases("1.22 and later");
    /// The same names between `|`, as older scripts take them.
    GCP_FEATURE_GATE_FILTER: Text, releases("1.22 to 1.25");
    /// The CPU request of cloud-controller-manager's pod. By default `50m`, or `200m` before 1.21.
    CLOUD_CONTROLLER_MANAGER_CPU_REQUEST: Option<Word>;
    /// Its user id.
    CLOUD_CONTROLLER_MANAGER_RUNASUSER: Option<u32>, releases("1.19 and later");
    /// Its group id. The two count only together.
    CLOUD_CONTROLLER_MANAGER_RUNASGROUP: Option<u32>, releases("1.19 and later");
    /// Runs the cluster autoscaler.
    ENABLE_CLUSTER_AUTOSCALER: bool;
    /// Its arguments that name the instance groups and their sizes.
    AUTOSCALER_MIG_CONFIG: Words;
    /// Its argument that chooses the group to grow.
    AUTOSCALER_EXPANDER_CONFIG: Words = "--expander=price";
    /// Its user id.
    CLUSTER_AUTOSCALER_RUNASUSER: Option<u32>, releases("1.29 and later");
    /// Its group id. The two count only together.
    CLUSTER_AUTOSCALER_RUNASGROUP: Option<u32>, releases("1.29 and later");
    /// `glbc` runs the controller for Ingress load balancers.
    ENABLE_L7_LOADBALANCING: Text;
    /// Its pod, in place of the release's.
    CUSTOM_INGRESS_YAML: Option<Document>;
    /// Its image.
    GCE_GLBC_IMAGE: Option<Word>;
    /// Runs the CSI driver for persistent disks.
    ENABLE_PDCSI_DRIVER: bool, releases("1.22 and later");
    /// The user id of its controller.
    PDCSI_CONTROLLER_RUNASUSER: u32 = "2045", releases("1.22 and later");
    /// The group id of its controller.
    PDCSI_CONTROLLER_RUNASGROUP: u32 = "2045", releases("1.22 and later");
}
