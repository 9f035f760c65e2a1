route:
  receiver: default
  group_by: [alertname, job, torch_run_id]
  group_wait: 5s
  group_interval: 30s
  repeat_interval: 4h

receivers:
  # As it stands, alerts show in Alertmanager and Grafana only. To be told, fill in a webhook or any other receiver.
  - name: default
    # webhook_configs: [{url: "http://localhost:5001/"}]

# Tell of the cause, and keep quiet about what follows from it.
inhibit_rules:
  - source_matchers: [alertname =~ TorchOOMSoon|TorchOOMHappened]
    target_matchers: [alertname =~ TorchOOMRisk|TorchMemoryLeak]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchOOMRisk]
    target_matchers: [alertname = TorchMemoryLeak]
    equal: [job, torch_run_id]
  - source_matchers: [alertname =~ TorchOOMHappened|TorchRunVanished]
    target_matchers: [alertname = TorchRunFailed]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchStalled]
    target_matchers: [alertname =~ TorchGPUIdle|TorchStraggler|TorchInputBound|TorchSlowdown|TorchSlowCode|TorchHostBound]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchStraggler]
    target_matchers: [alertname =~ TorchInputBound|TorchSlowdown]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchGPUThrottled]
    target_matchers: [alertname =~ TorchStraggler|TorchSlowdown]
    equal: [job, torch_run_id]
  - source_matchers: [alertname =~ TorchInputBound|TorchSlowCode|TorchCPUStarved|TorchDebugMode|TorchRecompiles|TorchGCPauses]
    target_matchers: [alertname =~ TorchGPUIdle|TorchHostBound|TorchSlowdown]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchNonFinite]
    target_matchers: [alertname = TorchDiverging]
    equal: [job, torch_run_id]
  - source_matchers: [alertname = TorchCollectorDown]
    target_matchers: [alertname = TorchRunVanished]
