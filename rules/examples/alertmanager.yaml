# To merge this into your own configuration, copy the `nodemend` receiver, and put its route first
# among your routes.
route:
  receiver: default
  group_by: [alertname]
  routes:
    # It has no `continue`, so faults page nobody. No other alert has this label, so none is swallowed.
    - receiver: nodemend
      matchers: ['nodemend="fault"']
      group_by: [fault]
      group_wait: 1s
      group_interval: 10s
      # Each repeat is a fresh witness. Keep it well under the policy's alerts.freshFor (90s).
      repeat_interval: 30s

    # Your own routes follow, such as this one.
    - receiver: pager
      matchers: ['severity="critical"']

receivers:
  - name: default
  - name: pager
  - name: nodemend
    webhook_configs:
      - url: http://nodemend.nodemend.svc:8080/webhook
        send_resolved: true
        http_config:
          authorization:
            type: Bearer
            credentials_file: /etc/alertmanager/secrets/nodemend-token/token
