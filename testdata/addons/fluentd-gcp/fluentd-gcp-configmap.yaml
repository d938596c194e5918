unit: "{{ fluentd_container_runtime_service }}"
