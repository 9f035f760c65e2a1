# Recording rules and alerts for torchvitals. Runbooks: docs/alerts.md. Tests: tests/stack/test_rules.py.
#
# Each kind of trouble is recorded for each process as torch:trouble{kind}, with a value that is higher the worse it is.
# Its alert takes the maximum over the run. The worst rank is looked up for the description and is not a label, since
# an alert whose labels change is a new alert. The rules build on each other, so they stay in one group, in this order.
groups:
  - name: torchvitals
    interval: 15s
    rules:
      # ---- Who is running. Prometheus keeps showing a pushed series for five minutes after its last sample.

      - record: torch:process:reported_at
        expr: timestamp(torch_run_state) and torch_run_state == 1

      - record: torch:process:live
        expr: |
          group without (torch_run_state) (
            torch:process:reported_at{torch_run_state=~"starting|running"} > time() - 120
          )

      # Whatever looks far back reads this, which does not grow with the ranks.
      - record: torch:attempt:reported_at
        expr: max by (job, torch_run_id, torch_run_attempt, torch_run_state) (torch:process:reported_at)

      # The last word of each rank of a run's latest attempt, for half an hour.
      - record: torch:rank:reported_at
        expr: |
          topk by (job, torch_run_id, dl_rank) (1, max_over_time(torch:process:reported_at[25m]))
          and on (job, torch_run_id, torch_run_attempt)
          topk by (job, torch_run_id) (1, max_over_time(torch:attempt:reported_at[25m]))

      # Only in the evaluation that first sees the new attempt.
      - record: torch:run:restarted
        expr: |
          group by (job, torch_run_id) (
            torch:attempt:reported_at
            unless on (job, torch_run_id, torch_run_attempt) last_over_time(torch:attempt:reported_at[25m] offset 1s)
          )
          and on (job, torch_run_id) last_over_time(torch:attempt:reported_at[25m] offset 1s)
          unless on (job, torch_run_id) last_over_time(torch:attempt:reported_at{torch_run_state="finished"}[25m] offset 1s)

      - record: torch:run:finished
        expr: |
          group by (job, torch_run_id) (torch:rank:reported_at)
          unless on (job, torch_run_id) torch:rank:reported_at{torch_run_state!="finished"}

      # ---- Figures of live processes, for the alerts and the Fleet dashboard.

      # Where there are device times they count, not host times: a host that runs ahead of its GPU waits anywhere.
      - record: torch:process:phase_share
        expr: |
          (
            rate(torch_phase_device_time_seconds_total{torch_phase=~"data|communication|checkpoint|startup"}[2m])
            / ignoring (torch_phase) group_left ()
            (sum without (torch_phase) (rate(torch_phase_device_time_seconds_total[2m])) > 0)
            or on (job, instance)
            rate(torch_phase_time_seconds_total{torch_phase=~"data|communication|checkpoint|startup"}[2m])
            / ignoring (torch_phase) group_left ()
            (sum without (torch_phase) (rate(torch_phase_time_seconds_total[2m])) > 0)
          ) > 0
          and on (job, instance) torch:process:live

      - record: torch:process:steps:rate2m
        expr: sum without (torch_mode) (rate(torch_steps_total{torch_mode="train"}[2m])) and on (job, instance) torch:process:live

      # Time not spent waiting for other ranks or saving, which one rank often does for all.
      - record: torch:process:work_share
        expr: |
          1 - (sum without (torch_phase) (torch:process:phase_share{torch_phase!="data"}) or 0 * torch:process:steps:rate2m)
          and torch:process:steps:rate2m > 0

      - record: torch:process:finding
        expr: torch_finding_active == 1 and on (job, instance) torch:process:live

      - record: torch:process:fingerprint
        expr: |
          torch_fingerprint and on (job, instance) torch:process:live
          and on (job, torch_run_id, torch_run_attempt) torch:rank:reported_at

      # One series a run, so that the Fleet dashboard costs the same over a week and for any number of ranks.
      - record: torch:run:ranks
        expr: count by (job, torch_run_id) (group by (job, torch_run_id, dl_rank) (torch:process:live))

      - record: torch:run:steps:rate2m
        expr: max by (job, torch_run_id) (torch:process:steps:rate2m)

      - record: torch:run:oom_risk
        expr: max by (job, torch_run_id) (torch_oom_risk_ratio and on (job, instance) torch:process:live)

      - record: torch:run:step_age_seconds
        expr: max by (job, torch_run_id) (torch_step_age_seconds and on (job, instance) torch:process:live)

      - record: torch:run:goodput
        expr: avg by (job, torch_run_id) (rate(torch_goodput_time_seconds_total[2m]) and on (job, instance) torch:process:live)

      # Ranks that share a GPU report the same device.
      - record: torch:gpu:utilization
        expr: max by (job, torch_run_id, hw_id) (hw_gpu_utilization_ratio and on (job, instance) torch:process:live)

      - record: torch:run:gpus
        expr: count by (job, torch_run_id) (torch:gpu:utilization)

      - record: torch:run:idle_gpus
        expr: sum by (job, torch_run_id) (1 - torch:gpu:utilization)

      - record: torch:run:mfu
        expr: avg by (job, torch_run_id) (torch_mfu_ratio and on (job, instance) torch:process:live)

      - record: torch:run:unsaved_seconds
        expr: min by (job, torch_run_id) (torch_checkpoint_age_seconds and on (job, instance) torch:process:live)

      # ---- Hangs. A rank that holds the GIL just falls silent, so here a report counts for 40 s only.

      - record: torch:process:pause
        expr: torch_pause_ratio and timestamp(torch_pause_ratio) > time() - 40 and on (job, instance) torch:process:live

      # These stop being sent when the pause ends, so they count only if they are as new as the rest.
      - record: torch:process:waiting
        expr: |
          torch_collective_waiting
          and timestamp(torch_collective_waiting) > on (job, instance) group_left () (timestamp(torch_pause_ratio) - 1)
          and on (job, instance) torch:process:pause

      - record: torch:process:reached
        expr: |
          torch_collective_reached
          and timestamp(torch_collective_reached) > on (job, instance) group_left () (timestamp(torch_pause_ratio) - 1)
          and on (job, instance) torch:process:pause

      - record: torch:process:stuck
        expr: |
          group without (torch_finding_kind) (torch:process:finding{torch_finding_kind="stall"})
          unless on (job, instance) torch:process:waiting

      # Ranks that wait are not hung while another is at work, as rank 0 is when it saves or evaluates for all.
      - record: torch:run:hung
        expr: |
          group by (job, torch_run_id) (torch:process:stuck)
          or (
            group by (job, torch_run_id) (torch:process:pause >= 1 and on (job, instance) torch:process:waiting)
            unless on (job, torch_run_id) (torch:process:pause < 1 unless on (job, instance) torch:process:waiting)
          )

      # ---- Trouble.

      - record: torch:trouble
        labels: {kind: oom_risk}
        expr: max_over_time(torch_oom_risk_ratio[2m]) >= 0.8 and on (job, instance) torch:process:live

      # The estimate stops being sent when memory stops growing, so it counts only if it is as new as the risk.
      - record: torch:trouble
        labels: {kind: oom_soon}
        expr: |
          (600 - torch_oom_eta_seconds) > 0
          and torch_oom_risk_ratio >= 0.8
          and timestamp(torch_oom_eta_seconds) > timestamp(torch_oom_risk_ratio) - 1
          and on (job, instance) torch:process:live

      # Not increase(): a job that runs out in its first seconds never sends the zero.
      - record: torch:trouble
        labels: {kind: oom}
        expr: |
          last_over_time(torch_oom_errors_total[15m]) > 0
          unless last_over_time(torch_oom_errors_total[15m]) == torch_oom_errors_total offset 15m
          unless on (job, torch_run_id) torch:run:finished

      # When a rank fails, the launcher ends the others with SIGTERM, and they send no last word.
      - record: torch:trouble
        labels: {kind: killed}
        expr: |
          (time() - torch:rank:reported_at{torch_run_state=~"starting|running"}) > 120
          unless torch:rank:reported_at > on (job, torch_run_id) group_left ()
            (min by (job, torch_run_id) (torch:rank:reported_at{torch_run_state="failed"}) - 45)

      # The rank that failed first is the worst: the others follow it.
      - record: torch:trouble
        labels: {kind: failed}
        expr: (time() - torch:rank:reported_at{torch_run_state="failed"}) < 900

      # When one rank hangs they all stall. These are the signs of the one that the others wait for, surest first.
      - record: torch:trouble
        labels: {kind: stall, cause: is dead or holds the GIL}
        expr: |
          5 * group without (torch_run_state) (torch:rank:reported_at{torch_run_state!="finished"} <= time() - 40)
          and on (job, torch_run_id) torch:run:hung

      - record: torch:trouble
        labels: {kind: stall, cause: is stuck outside any collective}
        expr: |
          4 * (
            torch:process:stuck
            or group without () (torch:process:pause >= 1 unless on (job, instance) torch:process:waiting)
          )
          and on (job, torch_run_id) torch:run:hung

      - record: torch:trouble
        labels: {kind: stall, cause: has finished}
        expr: |
          3 * group without (torch_run_state) (torch:rank:reported_at{torch_run_state="finished"})
          and on (job, torch_run_id) torch:run:hung

      - record: torch:trouble
        labels: {kind: stall, cause: is still in a collective that its peers have finished}
        expr: |
          2 * group without (torch_collective_group) (
            (torch:process:reached and on (job, instance, torch_collective_group) torch:process:waiting)
            <= on (job, torch_run_id, torch_collective_group) group_left ()
            max by (job, torch_run_id, torch_collective_group) (
              torch:process:reached - on (job, instance, torch_collective_group) group_left () torch:process:waiting
              or on (job, instance, torch_collective_group) torch:process:reached
            )
          )
          and on (job, torch_run_id) torch:run:hung

      # Of ranks that wait for each other, it is the fewest, and those that have never made these calls in this order.
      - record: torch:trouble
        labels: {kind: stall, cause: is in another collective than the rest}
        expr: |
          (
            (torch:process:waiting{torch_collective_unusual="true"} * 1.5 or torch:process:waiting)
            / on (job, torch_run_id, torch_collective_group, torch_collective_name, torch_collective_unusual) group_left ()
            count by (job, torch_run_id, torch_collective_group, torch_collective_name, torch_collective_unusual) (torch:process:waiting)
          )
          and on (job, torch_run_id) torch:run:hung
          and on (job, torch_run_id) count by (job, torch_run_id) (
            group by (job, torch_run_id, torch_collective_group, torch_collective_name, torch_collective_unusual) (torch:process:waiting)
          ) > 1

      - record: torch:trouble
        labels: {kind: stall}
        expr: 0 * torch:run:hung

      # An attempt that finished was not cut short. The one that is running is no restart yet.
      - record: torch:trouble
        labels: {kind: restarts}
        expr: |
          count by (job, torch_run_id) (
            group by (job, torch_run_id, torch_run_attempt) (max_over_time(torch:attempt:reported_at[1h]))
            unless on (job, torch_run_id, torch_run_attempt)
            max_over_time(torch:attempt:reported_at{torch_run_state="finished"}[1h])
          ) - 1 >= 2
          and on (job, torch_run_id) torch:run:ranks

      - record: torch:trouble
        labels: {kind: nonfinite}
        expr: sum without (torch_finding_kind) (torch:process:finding{torch_finding_kind="nonfinite"})

      - record: torch:trouble
        labels: {kind: diverging}
        expr: sum without (torch_finding_kind) (torch:process:finding{torch_finding_kind="diverging"})

      - record: torch:trouble
        labels: {kind: training_bug}
        expr: sum without (torch_finding_kind) (torch:process:finding{torch_finding_kind="training_bug"})

      # A fingerprint is an update's number times 2^24, plus a hash. Ranks that are at different updates say nothing.
      - record: torch:trouble
        labels: {kind: training_bug, cause: The replicas of a DDP model differ between ranks}
        expr: |
          group by (job, torch_run_id) (
            (
              max by (job, torch_run_id, torch_collective_group) (torch:process:fingerprint{torch_fingerprint_of="weights"})
              > min by (job, torch_run_id, torch_collective_group) (torch:process:fingerprint{torch_fingerprint_of="weights"})
            )
            and
            floor(max by (job, torch_run_id, torch_collective_group) (torch:process:fingerprint{torch_fingerprint_of="weights"}) / 2^24)
            == floor(min by (job, torch_run_id, torch_collective_group) (torch:process:fingerprint{torch_fingerprint_of="weights"}) / 2^24)
          )

      # Among thousands of ranks two hashes can agree by chance, so half of the ranks must be twins.
      - record: torch:trouble
        labels: {kind: training_bug, cause: Some ranks get the same batches}
        expr: |
          group by (job, torch_run_id) (
            sum by (job, torch_run_id) (
              count_values by (job, torch_run_id, torch_collective_group) ("hash", torch:process:fingerprint{torch_fingerprint_of="batches"}) > 1
            )
            >= count by (job, torch_run_id) (torch:process:fingerprint{torch_fingerprint_of="batches"}) / 2
          )

      # Ranks in lockstep have the same step time. The value is a rank's share of work less the mean of the other ranks'.
      - record: torch:trouble
        labels: {kind: straggler}
        expr: |
          (
            torch:process:work_share - on (job, torch_run_id, torch_run_attempt) group_left ()
            avg by (job, torch_run_id, torch_run_attempt) (torch:process:work_share)
          )
          * on (job, torch_run_id, torch_run_attempt) group_left ()
          (
            (count by (job, torch_run_id, torch_run_attempt) (torch:process:work_share) > 1)
            / (count by (job, torch_run_id, torch_run_attempt) (torch:process:work_share) - 1)
          )
          > 0.15
          and on (job, torch_run_id, torch_run_attempt) torch:process:phase_share{torch_phase="communication"} > 0.15

      - record: torch:trouble
        labels: {kind: input_bound}
        expr: |
          sum without (torch_phase) (torch:process:phase_share{torch_phase="data"})
          and on (job, instance) torch:process:finding{torch_finding_kind="input_bound"}

      - record: torch:trouble
        labels: {kind: checkpoint_bound}
        expr: |
          sum without (torch_phase) (rate(torch_phase_time_seconds_total{torch_phase="checkpoint"}[2m]))
          and on (job, instance) torch:process:finding{torch_finding_kind="checkpoint_bound"}

      - record: torch:trouble
        labels: {kind: recompiles}
        expr: |
          sum without (torch_phase) (rate(torch_phase_time_seconds_total{torch_phase="compile"}[2m]))
          and on (job, instance) torch:process:finding{torch_finding_kind="recompiles"}

      - record: torch:trouble
        labels: {kind: gc_pauses}
        expr: |
          sum without (torch_phase) (rate(torch_phase_time_seconds_total{torch_phase="gc"}[2m]))
          and on (job, instance) torch:process:finding{torch_finding_kind="gc_pauses"}

      - record: torch:trouble
        labels: {kind: slowdown}
        expr: |
          torch:process:work_share
          and on (job, instance) torch:process:finding{torch_finding_kind="slowdown"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="slowdown"}

      - record: torch:trouble
        labels: {kind: slow_code}
        expr: |
          sum without (torch_phase) (rate(torch_phase_time_seconds_total{torch_phase="other"}[2m]))
          and on (job, instance) torch:process:finding{torch_finding_kind="slow_code"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="slow_code"}

      - record: torch:trouble
        labels: {kind: cpu_starved}
        expr: |
          sum without (torch_thread_state) (rate(torch_thread_time_seconds_total{torch_thread_state="waiting"}[2m]))
          and on (job, instance) torch:process:finding{torch_finding_kind="cpu_starved"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="cpu_starved"}

      - record: torch:trouble
        labels: {kind: host_bound}
        expr: |
          min without (hw_id, hw_gpu_task) (1 - hw_gpu_utilization_ratio)
          and on (job, instance) torch:process:finding{torch_finding_kind="host_bound"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="host_bound"}

      - record: torch:trouble
        labels: {kind: debug_mode}
        expr: sum without (torch_finding_kind) (torch:process:finding{torch_finding_kind="debug_mode"})

      - record: torch:trouble
        labels: {kind: memory_leak}
        expr: |
          torch_oom_risk_ratio
          and on (job, instance) torch:process:finding{torch_finding_kind="memory_leak"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="memory_leak"}

      - record: torch:trouble
        labels: {kind: gpu_idle}
        expr: (1 - avg_over_time(hw_gpu_utilization_ratio[5m])) > 0.9 and on (job, instance) torch:process:live

      - record: torch:trouble
        labels: {kind: gpu_throttled}
        expr: |
          (1 - torch_gpu_clock_hertz{torch_gpu_clock_domain="sm"} / torch_gpu_clock_limit_hertz)
          and on (job, instance) torch:process:finding{torch_finding_kind="gpu_throttled"}
          or on (job, instance) 0 * torch:process:finding{torch_finding_kind="gpu_throttled"}

      # The XIDs that are left out are an application's own. A series of XIDs starts at 1, where increase() is blind.
      # The finding covers a job that dies before its second export.
      - record: torch:trouble
        labels: {kind: gpu_error}
        expr: |
          (
            increase(hw_errors_total{error_type="ecc_uncorrected"}[15m]) > 0
            or last_over_time(hw_errors_total{error_type="lost"}[15m]) > 0
            or (
              last_over_time(torch_gpu_xids_total{torch_gpu_xid!~"13|31|43|45|68|109"}[15m])
              unless last_over_time(torch_gpu_xids_total[15m]) == torch_gpu_xids_total offset 15m
            )
            or on (job, instance) (
              last_over_time(torch_finding_active{torch_finding_kind="gpu_fault"}[15m]) > 0
              unless torch_finding_active{torch_finding_kind="gpu_fault"} offset 15m > 0
            )
          )
          unless on (job, torch_run_id) torch:run:finished

      # ---- Waste: the GPU seconds lost in the 15 s of an evaluation.

      - record: torch:run:lost_gpu_seconds
        labels: {cause: hangs}
        expr: 15 * torch:run:gpus and torch:run:hung

      - record: torch:run:lost_gpu_seconds
        labels: {cause: broken}
        expr: 15 * torch:run:gpus and on (job, torch_run_id) torch:trouble{kind=~"nonfinite|diverging"} unless torch:run:hung

      # The work since the last checkpoint, less a hang at its end, and then the time until the first step.
      - record: torch:run:lost_gpu_seconds
        labels: {cause: restarts}
        expr: |
          last_over_time(torch:run:gpus[25m] offset 1s) * (
            clamp_min(
              last_over_time(torch:run:unsaved_seconds[25m] offset 1s) - last_over_time(torch:run:step_age_seconds[25m] offset 1s), 0
            )
            and torch:run:restarted
            or 15 * group by (job, torch_run_id) (
              torch:process:live and on (job, instance) torch:process:reported_at{torch_run_state="starting", torch_run_attempt!="0"}
            )
          )
          unless on (job, torch_run_id) torch:run:hung

      - record: torch:run:lost_gpu_seconds
        labels: {cause: stragglers}
        expr: |
          15 * torch:run:gpus * max by (job, torch_run_id) (torch:trouble{kind="straggler"})
          unless on (job, torch_run_id) torch:run:lost_gpu_seconds{cause=~"hangs|broken|restarts"}

      # A rank that others wait for is counted above, so this is the wait that all ranks have.
      - record: torch:run:lost_gpu_seconds
        labels: {cause: input}
        expr: |
          15 * torch:run:gpus * (
            min by (job, torch_run_id) (torch:process:phase_share{torch_phase="data"}) and on (job, torch_run_id) torch:trouble{kind="straggler"}
            or avg by (job, torch_run_id) (torch:process:phase_share{torch_phase="data"})
          )
          unless on (job, torch_run_id) torch:run:lost_gpu_seconds{cause=~"hangs|broken|restarts"}

      # ---- Culprits. For a hang or a straggler, it is the worst of a run's ranks, if those are at most half of them.

      - record: torch:process:worst
        expr: |
          torch:trouble{kind=~"stall|straggler", instance!=""} >= on (job, torch_run_id, kind) group_left ()
          max by (job, torch_run_id, kind) (torch:trouble{kind=~"stall|straggler"})

      - record: torch:process:culprit
        expr: |
          group by (job, instance, torch_run_id, host_name, hw_id, kind) (
            (
              torch:trouble{kind=~"gpu_error|gpu_throttled"}
              or torch:process:worst and on (job, torch_run_id, kind) (
                count by (job, torch_run_id, kind) (torch:process:worst)
                <= on (job, torch_run_id) group_left () torch:run:ranks / 2
              )
            )
            and on (job, torch_run_id, kind) ALERTS{alertstate="firing"}
          )

      - record: torch:gpu:culprit
        expr: |
          group by (torch_run_id, host_name, hw_id) (
            torch:process:culprit{hw_id!=""} or hw_gpu_utilization_ratio and on (job, instance) torch:process:culprit{hw_id=""}
          )

      # ---- One incident pages once. An alert that follows from one that has paged is a warning, for as long as it fires.

      - record: torch:run:paged
        expr: group by (job, torch_run_id, kind) (max_over_time(ALERTS{severity="critical", alertstate="firing"}[5m]))

      - record: torch:run:follows
        expr: |
          group by (job, torch_run_id, kind) (
            label_replace(torch:run:paged{kind="oom_soon"}, "kind", "oom", "", "")
            or label_replace(group without (kind) (torch:run:paged{kind=~"oom|gpu_error|killed"}), "kind", "stall", "", "")
            or label_replace(group without (kind) (torch:run:paged{kind!="killed"}), "kind", "killed", "", "")
            or ALERTS{kind=~"oom|stall|killed", severity="warning"}
          )
          unless on (job, torch_run_id, kind) ALERTS{severity="critical", alertstate="firing"}

      # ---- Alerts.

      - alert: TorchOOMRisk
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="oom_risk"})
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} is at risk of running out of memory ({{ $value | printf "%.2f" }})
          description: &worst |-
            {{- with printf "topk(1, torch:trouble{kind=%q, job=%q, torch_run_id=%q})" $labels.kind $labels.job $labels.torch_run_id | query -}}
            {{- with (first .).Labels -}}
            Worst: rank {{ or .dl_rank "0" }} of {{ .job }}
            {{- with .host_name }} on {{ . }}{{ end }}
            {{- with .torch_memory_pool }}, {{ . }} memory{{ end }}
            {{- with .hw_id }}, {{ . }}{{ end }}
            {{- with .torch_gpu_xid }}, XID {{ . }}{{ end }}
            {{- with .error_type }}, {{ . }}{{ end }}.
            {{- end }}{{ end }}
          runbook: docs/alerts.md#torchoomrisk
          dashboard: &dashboard |-
            {{- or $externalLabels.grafana "http://localhost:3000" }}/d/torchvitals-job?var-run={{ $labels.torch_run_id | urlquery }}
            {{- with query "time() * 1000 - 1800000" }}&from={{ first . | value | printf "%.0f" }}{{ end }}
            {{- with query "time() * 1000 + 900000" }}&to={{ first . | value | printf "%.0f" }}{{ end }}

      - alert: TorchOOMSoon
        expr: round(600 - max by (job, torch_run_id, kind) (torch:trouble{kind="oom_soon"}))
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.torch_run_id }} will run out of memory in about {{ $value | humanizeDuration }}
          description: *worst
          runbook: docs/alerts.md#torchoomsoon
          dashboard: *dashboard

      - alert: TorchOOMHappened
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="oom"})
        labels: &critical_unless_it_follows
          severity: |-
            {{- if printf "torch:run:follows{kind=%q, job=%q, torch_run_id=%q}" $labels.kind $labels.job $labels.torch_run_id | query -}}
            warning{{ else }}critical{{ end }}
        annotations:
          summary: Run {{ $labels.torch_run_id }} ran out of memory
          description: *worst
          runbook: docs/alerts.md#torchoomhappened
          dashboard: *dashboard

      - alert: TorchRunVanished
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="killed"})
        for: 45s
        labels: *critical_unless_it_follows
        annotations:
          summary: Run {{ $labels.torch_run_id }} stopped reporting without finishing
          description: *worst
          runbook: docs/alerts.md#torchrunvanished
          dashboard: *dashboard

      - alert: TorchRunFailed
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="failed"})
        for: 45s
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} failed
          description: *worst
          runbook: docs/alerts.md#torchrunfailed
          dashboard: *dashboard

      - alert: TorchStalled
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="stall"})
        for: 15s
        labels: *critical_unless_it_follows
        annotations:
          summary: Run {{ $labels.torch_run_id }} has stopped making progress
          description: |-
            {{- with printf "topk(1, torch:trouble{kind=%q, job=%q, torch_run_id=%q})" $labels.kind $labels.job $labels.torch_run_id | query -}}
            {{- with (first .).Labels -}}
            {{- if .cause -}}
            Worst: rank {{ or .dl_rank "0" }} of {{ .job }}{{ with .host_name }} on {{ . }}{{ end }}, which {{ .cause }}.
            {{- else -}}
            No rank stands out: all wait in one collective.
            {{- end }}{{ end }}{{ end }}
          runbook: docs/alerts.md#torchstalled
          dashboard: *dashboard

      - alert: TorchRestarts
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="restarts"})
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} has restarted {{ $value }} times within an hour
          runbook: docs/alerts.md#torchrestarts
          dashboard: *dashboard

      - alert: TorchNonFinite
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="nonfinite"})
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.torch_run_id }} trains on NaN or infinite values
          description: *worst
          runbook: docs/alerts.md#torchnonfinite
          dashboard: *dashboard

      - alert: TorchDiverging
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="diverging"})
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} has diverged
          description: *worst
          runbook: docs/alerts.md#torchdiverging
          dashboard: *dashboard

      - alert: TorchTrainingBug
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="training_bug"})
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} has a bug in its training loop
          description: |-
            {{- with printf "topk(1, torch:trouble{kind=%q, job=%q, torch_run_id=%q})" $labels.kind $labels.job $labels.torch_run_id | query -}}
            {{- with (first .).Labels -}}
            {{- with .cause }}{{ . }}{{ else }}Worst: rank {{ or .dl_rank "0" }} of {{ .job }}{{ with .host_name }} on {{ . }}{{ end }}{{ end }}.
            {{- end }}{{ end }}
          runbook: docs/alerts.md#torchtrainingbug
          dashboard: *dashboard

      - alert: TorchStraggler
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="straggler"})
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} loses {{ $value | humanizePercentage }} of its time waiting for one rank
          description: *worst
          runbook: docs/alerts.md#torchstraggler
          dashboard: *dashboard

      - alert: TorchInputBound
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="input_bound"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} waits for data {{ $value | humanizePercentage }} of the time
          description: *worst
          runbook: docs/alerts.md#torchinputbound
          dashboard: *dashboard

      - alert: TorchCheckpointBound
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="checkpoint_bound"})
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.torch_run_id }} loses much of its time to saving checkpoints
          description: *worst
          runbook: docs/alerts.md#torchcheckpointbound
          dashboard: *dashboard

      - alert: TorchRecompiles
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="recompiles"})
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.torch_run_id }} keeps recompiling
          description: *worst
          runbook: docs/alerts.md#torchrecompiles
          dashboard: *dashboard

      - alert: TorchGCPauses
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="gc_pauses"})
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.torch_run_id }} spends {{ $value | humanizePercentage }} of its time collecting garbage
          description: *worst
          runbook: docs/alerts.md#torchgcpauses
          dashboard: *dashboard

      - alert: TorchSlowdown
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="slowdown"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} is slower than it was
          description: *worst
          runbook: docs/alerts.md#torchslowdown
          dashboard: *dashboard

      - alert: TorchSlowCode
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="slow_code"})
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.torch_run_id }} spends much of its time in code outside the model
          description: *worst
          runbook: docs/alerts.md#torchslowcode
          dashboard: *dashboard

      - alert: TorchCPUStarved
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="cpu_starved"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} is short of CPU cores
          description: *worst
          runbook: docs/alerts.md#torchcpustarved
          dashboard: *dashboard

      - alert: TorchHostBound
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="host_bound"})
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.torch_run_id }} does not keep its GPU busy
          description: *worst
          runbook: docs/alerts.md#torchhostbound
          dashboard: *dashboard

      - alert: TorchDebugMode
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="debug_mode"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} trains with a debugging aid on
          description: *worst
          runbook: docs/alerts.md#torchdebugmode
          dashboard: *dashboard

      - alert: TorchMemoryLeak
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="memory_leak"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} uses more and more memory
          description: *worst
          runbook: docs/alerts.md#torchmemoryleak
          dashboard: *dashboard

      - alert: TorchGPUIdle
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="gpu_idle"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} holds a GPU that is idle {{ $value | humanizePercentage }} of the time
          description: *worst
          runbook: docs/alerts.md#torchgpuidle
          dashboard: *dashboard

      - alert: TorchGPUThrottled
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="gpu_throttled"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.torch_run_id }} runs on a throttled GPU
          description: *worst
          runbook: docs/alerts.md#torchgputhrottled
          dashboard: *dashboard

      - alert: TorchGPUError
        expr: max by (job, torch_run_id, kind) (torch:trouble{kind="gpu_error"})
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.torch_run_id }} runs on a GPU that has had a hardware fault
          description: *worst
          runbook: docs/alerts.md#torchgpuerror
          dashboard: *dashboard

      - alert: TorchCollectorDown
        expr: max by (job) (up{job="torchvitals-collector"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Collector answers, so no job is being watched
          runbook: docs/alerts.md#torchcollectordown
