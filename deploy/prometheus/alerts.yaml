# Alerts for one cluster. Name this file under rule_files in Prometheus's configuration.
groups:
  - name: hone
    rules:
      # When no coordinator is left there is no series to add up, so the sum needs its own zero.
      - alert: HoneNoLeader
        expr: (sum(hone_leader) or vector(0)) != 1
        for: 1m
        annotations: {summary: No coordinator leads.}
      - alert: HoneJobsWaiting
        expr: hone_jobs_waiting > 0
        for: 15m
        annotations: {summary: A target has no runner or no builder.}
      - alert: HoneWrongResults
        expr: increase(hone_trials_total{outcome="wrong_result"}[1h]) > 0
        annotations: {summary: A machine is faulty or the compiler has a bug.}
      - alert: HoneWritesFailing
        expr: rate(hone_store_writes_total{result="failed"}[5m]) > 0
        annotations: {summary: The database is away or full.}
      - alert: HoneDescriptorsLow
        expr: process_open_fds{job="hone"} / process_max_fds{job="hone"} > 0.8
        annotations: {summary: The coordinator is near its limit on open descriptors.}
