# Tells a Slack channel of nodemend's repairs, approvals and failures. To merge this into your own configuration, copy
# the `nodemend-slack` receiver, and put its route before your other routes.
route:
  receiver: default
  routes:
    - receiver: nodemend-slack
      matchers: ['alertname=~"Nodemend.+"']
      # Your later routes see these alerts too, so a critical one still pages.
      continue: true
      # One message is about one node.
      group_by: [alertname, node]
      group_wait: 5s
      group_interval: 30s
      repeat_interval: 12h

receivers:
  - name: default
  - name: nodemend-slack
    slack_configs:
      # The file holds the URL of an incoming webhook, which also chooses the channel.
      - api_url_file: /etc/alertmanager/secrets/nodemend-slack/url
        send_resolved: true
        username: nodemend
        color: '{{ if eq .Status "resolved" }}good{{ else if eq .CommonLabels.severity "info" }}#439fe0{{ else }}danger{{ end }}'
        title: >-
          {{ if and (eq .Status "resolved") (eq .CommonLabels.alertname "NodemendNodeRepairing") -}}
          The repair of {{ .CommonLabels.node }} has ended
          {{- else -}}
          {{ if eq .Status "resolved" }}Over: {{ end }}{{ (index .Alerts 0).Annotations.summary }}
          {{- end }}
        fallback: '{{ .CommonLabels.alertname }} {{ .CommonLabels.node }}: {{ .Status }}'
        text: |-
          {{ range .Alerts.Firing -}}
          {{ if gt (len $.Alerts) 1 }}*{{ .Annotations.summary }}* {{ end -}}
          {{ with .Annotations.description }}{{ . }} {{ end }}Runbook: {{ .Annotations.runbook_url }}
          {{ else -}}
          {{ if eq .CommonLabels.alertname "NodemendNodeRepairing" }}If it failed, another message says so.{{ end -}}
          {{ end }}
