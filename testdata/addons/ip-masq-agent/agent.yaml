kind: DaemonSet
