containers:
  - {{ fluentd_gcp_configmap_name }}
  # BEGIN_PROMETHEUS_TO_SD
  - {{ prometheus_to_sd_prefix }} {{ prometheus_to_sd_endpoint }}
  # END_PROMETHEUS_TO_SD
