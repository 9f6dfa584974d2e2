apiVersion: 1
providers:
  - name: clustertap
    type: file
    options:
      path: /etc/grafana/dashboards
