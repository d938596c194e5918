# A pod, then patches of it. A case says what the pointer `at` then leads to; one without `at` does not apply.
apiVersion: v1
kind: Pod
metadata: {name: sample, labels: {a: one, b: two}, finalizers: [example.com/a, example.com/b]}
spec:
  tolerations: [{key: a}]
  containers:
    - name: main
      image: main
      command: [run, --fast]
      env: [{name: A, value: a}, {name: B, value: b}, {name: C, value: c}]
      ports: [{containerPort: 80, name: http}]
      volumeMounts: [{name: data, mountPath: /data}]
    - {name: side, image: side}
  volumes: [{name: data, hostPath: {path: /data}}]
---
case: maps merge, and null removes
patch: {metadata: {labels: {a: null, c: three, d: null}}}
at: /metadata/labels
is: {b: two, c: three}
---
case: a map is replaced
patch: {metadata: {labels: {$patch: replace, c: three}}}
at: /metadata/labels
is: {c: three}
---
case: a map is emptied
patch: {metadata: {labels: {$patch: delete}}}
at: /metadata/labels
is: {}
---
case: a container is found by its name
patch: {spec: {containers: [{name: side, resources: {limits: {cpu: "1"}}}]}}
at: /spec/containers/1
is: {name: side, image: side, resources: {limits: {cpu: "1"}}}
---
case: a command is replaced whole
patch: {spec: {containers: [{name: main, command: [other]}]}}
at: /spec/containers/0/command
is: [other]
---
case: so are tolerations
patch: {spec: {tolerations: [{key: b}]}}
at: /spec/tolerations
is: [{key: b}]
---
case: a new item comes first
patch: {spec: {containers: [{name: main, env: [{name: D, value: d}]}]}}
at: /spec/containers/0/env
is: [{name: D, value: d}, {name: A, value: a}, {name: B, value: b}, {name: C, value: c}]
---
case: items take the order of the patch
patch: {spec: {containers: [{name: main, env: [{name: C, value: new}, {name: D, value: d}, {name: A}]}]}}
at: /spec/containers/0/env
is: [{name: B, value: b}, {name: C, value: new}, {name: D, value: d}, {name: A, value: a}]
---
case: an item is deleted
patch: {spec: {containers: [{name: main, env: [{name: B, $patch: delete}, {name: Z, $patch: delete}]}]}}
at: /spec/containers/0/env
is: [{name: A, value: a}, {name: C, value: c}]
---
case: a list is replaced
patch: {spec: {containers: [{name: main, env: [{name: Z, value: z}, {$patch: replace}]}]}}
at: /spec/containers/0/env
is: [{name: Z, value: z}]
---
case: an order is set
patch: {spec: {containers: [{name: main, $setElementOrder/env: [{name: C}, {name: A}, {name: D}], env: [{name: D}]}]}}
at: /spec/containers/0/env
is: [{name: B, value: b}, {name: C, value: c}, {name: A, value: a}, {name: D}]
---
case: ports merge by number
patch: {spec: {containers: [{name: main, ports: [{containerPort: 80, hostPort: 8080}]}]}}
at: /spec/containers/0/ports
is: [{containerPort: 80, name: http, hostPort: 8080}]
---
case: mounts merge by path
patch: {spec: {containers: [{name: main, volumeMounts: [{name: data, mountPath: /more}]}]}}
at: /spec/containers/0/volumeMounts
is: [{name: data, mountPath: /more}, {name: data, mountPath: /data}]
---
case: only the retained keys stay
patch: {spec: {volumes: [{name: data, emptyDir: {}, $retainKeys: [name, emptyDir]}]}}
at: /spec/volumes
is: [{name: data, emptyDir: {}}]
---
case: finalizers merge as a set
patch: {metadata: {finalizers: [example.com/b, example.com/c]}}
at: /metadata/finalizers
is: [example.com/a, example.com/b, example.com/c]
---
case: one is deleted from that set
patch: {metadata: {$deleteFromPrimitiveList/finalizers: [example.com/a]}}
at: /metadata/finalizers
is: [example.com/b]
---
case: an item lacks its merge key
patch: {spec: {containers: [{image: other}]}}
---
case: a directive is unknown
patch: {spec: {$patch: append}}
---
case: a field is set and not retained
patch: {spec: {volumes: [{name: data, emptyDir: {}, $retainKeys: [name]}]}}
