{{- $name := include "nodemend.name" . }}
{{- $values := .Values.controller }}
{{- $selector := include "nodemend.selector" . | fromYaml | merge (dict "app.kubernetes.io/component" "controller") | toJson }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) | toJson }}
{{- $secrets := dict "huawei" .Values.credentials.huaweiSecret "aws" .Values.credentials.awsSecret "redfish" .Values.credentials.redfishSecret "tls" .Values.tls.existingSecret }}
{{- $scheme := include "nodemend.scheme" . | upper }}
apiVersion: apps/v1
kind: Deployment
{{ include "nodemend.metadata" (list . "") }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{ $selector }}
  template:
    {{- include "nodemend.podMetadata" (list . "controller") | nindent 4 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nodemend.placement" (list . $values) | nindent 6 }}
      tolerations:
        # A repair must not delete the controller that runs it. NoSchedule still keeps new pods off the node.
        - {key: nodemend.io/repairing, operator: Exists, effect: NoExecute}
        {{- with $values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $selector }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      # The user is the image's. OpenShift assigns its own, and refuses a pod that names another.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- if not .Values.token.existingSecret }}
      initContainers:
        - name: init-token
          {{- include "nodemend.image" . | nindent 10 }}
          args:
            - init-token
            - --secret={{ include "nodemend.tokenSecret" . }}
            - --namespace={{ .Release.Namespace }}
            - --wait-for=/etc/nodemend/token/token
          securityContext: {{ $confined }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: token, mountPath: /etc/nodemend/token, readOnly: true}
      {{- end }}
      containers:
        - name: controller
          {{- include "nodemend.image" . | nindent 10 }}
          args:
            - controller
            - --config=/etc/nodemend/policy/policy.yaml
            - --listen=0.0.0.0:8080
            - --namespace={{ .Release.Namespace }}
            - --token-file=/etc/nodemend/token/token
            {{- if $secrets.tls }}
            - --tls-cert-file=/etc/nodemend/tls/tls.crt
            - --tls-key-file=/etc/nodemend/tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $secrets.aws }}
            - {name: AWS_SHARED_CREDENTIALS_FILE, value: /etc/nodemend/aws/credentials}
            {{- end }}
            {{- if and (hasKey ($values.serviceAccountAnnotations | default dict) "eks.amazonaws.com/role-arn") (not (contains "AWS_EC2_METADATA_DISABLED" (toJson $values.extraEnv))) }}
            # If EKS fails to inject the role's variables, the controller must not use the node's role instead.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            {{- end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: {{ $confined }}
          resources: {{ toJson $values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: policy, mountPath: /etc/nodemend/policy, readOnly: true}
            - {name: token, mountPath: /etc/nodemend/token, readOnly: true}
            {{- range $use, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $use }}-credentials, mountPath: /etc/nodemend/{{ $use }}, readOnly: true}
            {{- end }}{{ end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: policy
          configMap: {name: {{ $name }}-policy}
        - name: token
          secret: {secretName: {{ include "nodemend.tokenSecret" . | quote }}}
        {{- range $use, $secret := $secrets }}{{ if $secret }}
        - name: {{ $use }}-credentials
          secret: {secretName: {{ quote $secret }}}
        {{- end }}{{ end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
{{ include "nodemend.metadata" (list . "") }}
spec:
  selector: {{ $selector }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "nodemend.metadata" (list . "") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $selector }}
{{- if not .Values.token.existingSecret }}
---
# The first controller pod fills it in. The chart names no data, so no upgrade or sync takes the token away.
apiVersion: v1
kind: Secret
{{ include "nodemend.metadata" (list . "-token") }}
type: Opaque
{{- end }}
