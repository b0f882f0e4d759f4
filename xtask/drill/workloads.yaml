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
          command:
            - /busybox
            - sh
            - -c
            # A drill makes that file to slow the start.
            - |
              while [ -e /host/run/hold-kube-proxy ]; do sleep 1; done
              exec /usr/local/bin/kube-proxy --kubeconfig=/etc/kubernetes/kubeconfig --hostname-override=$NODE --conntrack-max-per-core=0
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
            - {name: kubernetes, mountPath: /etc/kubernetes, readOnly: true}
            - {name: run, mountPath: /host/run, readOnly: true}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: alternatives, hostPath: {path: /etc/alternatives}}
        - {name: kubernetes, hostPath: {path: /etc/kubernetes}}
        - {name: run, hostPath: {path: /run/drill, type: DirectoryOrCreate}}
---
# A stand-in, with the name, namespace and port by which rules/examples/prometheus.yaml finds the real one.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-problem-detector, namespace: kube-system}
spec:
  selector: {matchLabels: {app: node-problem-detector}}
  template:
    metadata: {labels: {app: node-problem-detector}}
    spec:
      hostNetwork: true
      nodeSelector: {kubernetes.io/hostname: drill}
      tolerations: [{operator: Exists}]
      containers:
        - name: node-problem-detector
          image: drill.invalid/busybox:drill
          command: [/busybox, nc, -ll, -p, "20257", -e, /busybox, sh, /npd/metrics.sh]
          volumeMounts: [{name: script, mountPath: /npd, readOnly: true}]
      volumes: [{name: script, hostPath: {path: /opt/drill/npd}}]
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
      nodeSelector: {kubernetes.io/hostname: drill}
      containers: [{name: web, image: "drill.invalid/busybox:drill"}]
---
# Prometheus gets the rights that rules/examples/prometheus.yaml asks for, and no others.
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pod-logs}
rules: [{apiGroups: [""], resources: [nodes/proxy], resourceNames: [drill], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pod-logs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-logs}
subjects: [{kind: User, name: "system:anonymous"}]
---
apiVersion: v1
kind: Namespace
metadata: {name: checks}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: complain, namespace: checks}
spec:
  schedule: "@yearly"
  suspend: true
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          dnsPolicy: Default
          containers:
            - name: complain
              image: drill.invalid/busybox:drill
              command: [/busybox, sh, -c, 'echo "no checkpoint on $NODEMEND_NODE"; exit 3']
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: burn-in, namespace: checks}
spec:
  schedule: "@yearly"
  suspend: true
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          dnsPolicy: Default
          containers:
            - name: burn-in
              image: drill.invalid/busybox:drill
              command:
                - /busybox
                - sh
                - -c
                # It runs until the drill has looked at the node, and has removed the file.
                - |
                  echo "$NODEMEND_ACTION of $NODEMEND_NODE in $NODEMEND_POOL for $NODEMEND_FAULT" >/host/run/burn-in
                  while [ -e /host/run/burn-in ]; do sleep 1; done
              volumeMounts: [{name: run, mountPath: /host/run}]
          volumes: [{name: run, hostPath: {path: /run/drill, type: DirectoryOrCreate}}]
