apiVersion: v1
kind: Pod
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {component: kube-proxy, tier: node}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  tolerations:
    - operator: Exists
  containers:
    - name: kube-proxy
      image: "{{kube_docker_registry}}/kube-proxy-{{host_arch}}:{{kube-proxy_docker_tag}}"
      command:
        - /usr/local/bin/kube-proxy
        - "{{all_arguments}}"
      resources:
        requests: {cpu: "{{cpurequest}}", memory: "{{memoryrequest}}"}
      securityContext: {privileged: true}
      volumeMounts:
        - {name: state, mountPath: /var/lib/kube-proxy, readOnly: true}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
        - {name: xtables-lock, mountPath: /run/xtables.lock}
  volumes:
    - {name: state, hostPath: {path: /var/lib/kube-proxy}}
    - {name: modules, hostPath: {path: /lib/modules}}
    - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
