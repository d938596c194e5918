use crate::settings::value::*;

keys! { "Container runtime":
    /// `docker` or `containerd` is configured; any other runtime is left alone. Later releases always use containerd.
    CONTAINER_RUNTIME: Word = "docker", releases("1.18 to 1.23");
    /// The name of the runtime's service. By default `docker` where `CONTAINER_RUNTIME` says so, and otherwise `containerd`.
    CONTAINER_RUNTIME_NAME: Option<Word>;
    /// The runtime's socket, for crictl and fluentd.
    CONTAINER_RUNTIME_ENDPOINT: Option<Word>;
    /// Adds the runtime handler `test-handler` to containerd.
    CONTAINER_RUNTIME_TEST_HANDLER: bool;
    /// Where containerd's configuration goes.
    CONTAINERD_CONFIG_PATH: AbsolutePath = "/etc/containerd/config.toml";
    /// containerd's log level.
    CONTAINERD_LOG_LEVEL: Word = "info";
    /// Longer lines of a container's log are split, in bytes; -1 for no limit.
    CONTAINERD_MAX_CONTAINER_LOG_LINE: i64 = "262144";
    /// The image of a pod's sandbox. By default the release's `pause` image.
    CONTAINERD_INFRA_CONTAINER: Option<Word>, releases("1.24 and later");
    /// The URL of a cache that containerd uses in place of `registry.k8s.io`.
    KUBERNETES_REGISTRY_PULL_THROUGH_HOST: Option<Text>, releases("1.31 and later");
    /// The `Authorization` header for that cache.
    KUBERNETES_REGISTRY_PULL_THROUGH_BASIC_AUTH_TOKEN: Option<Secret>, releases("1.31 and later");
    /// Turns on Docker's debug log, and runs the image's `/usr/bin/kubelet` if that has the release's version.
    TEST_CLUSTER: bool;
    /// Docker's registry mirror.
    DOCKER_REGISTRY_MIRROR_URL: Option<Text>;
    /// Docker's log driver.
    DOCKER_LOG_DRIVER: Word = "json-file";
    /// The size at which Docker rotates a container's log.
    DOCKER_LOG_MAX_SIZE: Word = "10m";
    /// How many log files Docker keeps for a container.
    DOCKER_LOG_MAX_FILE: u32 = "5";
    /// Containers stop when Docker does.
    DISABLE_DOCKER_LIVE_RESTORE: bool;
    /// More arguments for Docker.
    EXTRA_DOCKER_OPTS: Words;
}
