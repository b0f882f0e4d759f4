apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
resolvConf: ""
tlsCertFile: /etc/kubernetes/kubelet.crt
tlsPrivateKeyFile: /etc/kubernetes/kubelet.key
# A drill reads the metrics here, from inside the node.
readOnlyPort: 10255
# With these, the kubelet does not measure every pod's disk and memory, which is slow under emulation.
evictionHard: {}
localStorageCapacityIsolation: false
# The lab's API server has no client certificate, so it reads a pod's log anonymously. workloads.yaml has the role.
authentication: {anonymous: {enabled: true}}
