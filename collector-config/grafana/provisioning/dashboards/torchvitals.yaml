apiVersion: 1
providers:
  - name: torchvitals
    folder: torchvitals
    type: file
    options:
      path: /etc/torchvitals/dashboards
