apiVersion: 1
providers:
  - name: claude
    type: file
    options:
      path: /etc/grafana/dashboards
