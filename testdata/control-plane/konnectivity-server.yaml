kind: Pod
metadata: {name: konnectivity}
spec:
  securityContext:
    {{ run_as_user }}
  containers:
  - name: konnectivity
    {{ container_security_context }}:
      {{ capabilities }}
    image: example.test/konnectivity:1
    command: ["konnectivity"{{ konnectivity_args }}]
    ports: [{containerPort: {{ health_port }} }]
    volumeMounts: [{name: socket, mountPath: /etc/srv/kubernetes/konnectivity-server}]
