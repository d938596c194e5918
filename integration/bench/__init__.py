"""Times configure-helper beside upstream's scripts and kubeadm. docs/performance.md gives the method."""
