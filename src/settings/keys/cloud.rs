use crate::settings::value::*;

keys! { "Google Cloud (gce.conf)":
    /// The project that holds the cluster.
    PROJECT_ID: Option<Text>;
    /// The project that holds its network.
    NETWORK_PROJECT_ID: Option<Text>;
    /// The nodes' network.
    NODE_NETWORK: Option<Text>;
    /// The nodes' subnetwork.
    NODE_SUBNETWORK: Option<Text>;
    /// The nodes' network tags, for firewall rules. By default `NODE_INSTANCE_PREFIX`.
    NODE_TAGS: List;
    /// The subnetwork's secondary range that pods take addresses from.
    SECONDARY_RANGE_NAME: Option<Text>;
    /// The cluster's IP families, such as `IPV4_IPV6`.
    STACK_TYPE: Option<Text>, releases("1.19 and later");
    /// Whether nodes may be in several zones.
    MULTIZONE: Option<bool>;
    /// Whether the cluster is regional.
    MULTIMASTER: Option<bool>;
    /// The provider's alpha features.
    GCE_ALPHA_FEATURES: List;
    /// The address of the Compute API.
    GCE_API_ENDPOINT: Option<Text>;
    /// The address of the Container API.
    CONTAINER_API_ENDPOINT: Option<Text>;
    /// Where the provider asks for its access token, in place of the metadata server.
    TOKEN_URL: Option<Text>;
    /// The body of that request, quoted as `gce.conf` needs it.
    TOKEN_BODY: Option<Text>;
}
