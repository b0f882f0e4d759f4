{{- /* These are templates because Helm never upgrades what is in a chart's crds directory. */}}
{{- if .Values.crds.enabled }}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range regexSplit "(?m)^---$" (.Files.Get "files/crds.yaml") -1 | compact }}
{{- $crd := fromYaml . }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
