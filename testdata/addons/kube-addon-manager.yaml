kind: Pod
metadata: {name: kube-addon-manager}
spec:
  containers:
    - name: manager
      image: registry.k8s.io/manager:1
      env:
        - name: EXTRA
          value: {{kubectl_extra_prune_whitelist}}
