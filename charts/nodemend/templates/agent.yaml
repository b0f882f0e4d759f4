{{- if .Values.agent.enabled }}
{{- $name := include "nodemend.name" . }}
{{- $values := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "nodemend.metadata" (list . "-agent") }}
spec:
  selector:
    matchLabels:
      {{- include "nodemend.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson $values.maxUnavailable }}}
  template:
    {{- include "nodemend.podMetadata" (list . "agent") | nindent 4 }}
    spec:
      serviceAccountName: {{ $name }}-agent
      {{- include "nodemend.placement" (list . $values) | nindent 6 }}
      tolerations:
        - operator: Exists
      # It reaches the host through /proc/1/root, and gets its policy from the controller, so it needs no mount.
      hostPID: true
      hostNetwork: true
      dnsPolicy: Default
      containers:
        # No liveness probe: on a sick node, a container that is killed may never start again.
        - name: agent
          {{- include "nodemend.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --listen=0.0.0.0:{{ $values.port }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with $values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $values.apiServer.port }}}
            {{- end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: {{ $values.port }}}
          securityContext: {{ include "nodemend.agentSecurityContext" . }}
          resources: {{ toJson $values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
