//! Feature gates that Kubernetes once had.

use crate::settings::Version;

/// Each list is unknown to the binaries of that minor release. A gate may have gone a few releases earlier.
#[rustfmt::skip]
const DROPPED: &[(u32, &str)] = &[
    (18, "ExperimentalCriticalPodAnnotation"),
    (24, "\
        AllowInsecureBackendProxy BalanceAttachedNodeVolumes BoundServiceAccountTokenVolume CRIContainerLogRotation \
        CSIMigrationAWSComplete CSIMigrationAzureDiskComplete CSIMigrationAzureFileComplete CSIMigrationGCEComplete \
        CSIMigrationOpenStackComplete DynamicAuditing EvenPodsSpread HugePageStorageMediumSize HyperVContainer \
        ImmutableEphemeralVolumes LegacyNodeRoleBehavior NodeDisruptionExclusion ResourceLimitsPriorityFunction \
        RotateKubeletClientCertificate SCTPSupport ServiceAppProtocol ServiceNodeExclusion ServiceTopology \
        SupportNodePidsLimit SupportPodPidsLimit TokenRequestProjection ValidateProxyRedirects \
        VolumeSnapshotDataSource"),
    (29, "\
        CSIInlineVolume CSIMigrationAWS CSIMigrationAzureDisk CSIMigrationGCE CSIMigrationOpenStack \
        CSIMigrationvSphere ConfigurableFSGroupPolicy CronJobTimeZone DelegateFSGroupToCSIDriver DevicePlugins \
        DisableAcceleratorUsageMetrics DownwardAPIHugePages EndpointSliceProxying EndpointSliceTerminatingCondition \
        ExpandCSIVolumes ExpandInUsePersistentVolumes ExpandPersistentVolumes GRPCContainerProbe IPv6DualStack \
        IdentifyPodOS JobMutableNodeSchedulingDirectives JobTrackingWithFinalizers KubeletCredentialProviders \
        LegacyServiceAccountTokenNoAutoGeneration MixedProtocolLBService NetworkPolicyEndPort NetworkPolicyStatus \
        NonPreemptingPriority PodOverhead SelectorIndex ServiceIPStaticSubrange StatefulSetMinReadySeconds \
        WindowsHostProcessContainers"),
    (33, "\
        APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint CSIMigrationAzureFile \
        CSIMigrationRBD CloudDualStackNodeIPs CustomResourceValidationExpressions DisableCloudProviders \
        DisableKubeletCloudCredentialProviders ExpandedDNSConfig ExperimentalHostUserNamespaceDefaulting \
        HPAContainerMetrics InTreePluginAWSUnregister InTreePluginAzureDiskUnregister \
        InTreePluginAzureFileUnregister InTreePluginGCEUnregister InTreePluginOpenStackUnregister \
        InTreePluginRBDUnregister InTreePluginvSphereUnregister JobPodFailurePolicy JobReadyPods \
        KubeProxyDrainingTerminatingNodes KubeletPodResourcesGetAllocatable LegacyServiceAccountTokenCleanUp \
        MinDomainsInPodTopologySpread NewVolumeManagerReconstruction NodeOutOfServiceVolumeDetach \
        PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime PodHostIPs ProxyTerminatingEndpoints \
        RemoveSelfLink SecurityContextDeny ServerSideApply ServerSideFieldValidation StableLoadBalancerNodeSet \
        VolumeCapacityPriority ZeroLimitedNominalConcurrencyShares"),
    (34, "\
        DevicePluginCDIDevices ElasticIndexedJob PodDisruptionConditions StatefulSetStartOrdinal"),
];

pub fn is_dropped(gate: &str, version: &Version) -> bool {
    DROPPED.iter().any(|(minor, gates)| version.minor >= *minor && gates.split(' ').any(|dropped| dropped == gate))
}
