apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {app: kube-proxy}}
  template:
    metadata: {labels: {app: kube-proxy}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
        - name: kube-proxy
          image: drill.invalid/busybox:drill
          command: [/usr/local/bin/kube-proxy, --kubeconfig=/etc/kubernetes/kubeconfig, --hostname-override=drill, --conntrack-max-per-core=0]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
            - {name: kubernetes, mountPath: /etc/kubernetes, readOnly: true}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: alternatives, hostPath: {path: /etc/alternatives}}
        - {name: kubernetes, hostPath: {path: /etc/kubernetes}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 2
      dnsPolicy: Default
      containers: [{name: web, image: "drill.invalid/busybox:drill"}]
