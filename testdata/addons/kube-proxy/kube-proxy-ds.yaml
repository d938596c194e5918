command:
  - /bin/sh
  - -c
  - kube-proxy {{cluster_cidr}} {{params}}
env:
  - name: HOST
    value: {{kubernetes_service_host_env_value}}
  {{kube_cache_mutation_detector_env_name}}
    {{kube_cache_mutation_detector_env_value}}
