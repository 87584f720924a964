# Alert rules for the metrics on a study's page. They expect the scrape job to be called "wearfair".
groups:
  - name: wearfair-fairness
    rules:
      - alert: WearfairSubgroupFell
        expr: wearfair_alarms{kind="f1_fell"} > 0
        labels: {severity: critical}
        annotations:
          summary: F1 has fallen for a subgroup. The operator's page says which.
      - alert: WearfairGapWidened
        expr: wearfair_alarms{kind="gap_widened"} > 0
        labels: {severity: critical}
        annotations:
          summary: The gap in F1 between two subgroups has widened.
      - alert: WearfairInputsDrifted
        expr: wearfair_alarms{kind="inputs_drifted"} > 0
        labels: {severity: warning}
        annotations:
          summary: Participants' new rows are unlike their earlier ones.
      - alert: WearfairModelKeptBack
        expr: wearfair_kept_back == 1
        labels: {severity: warning}
        annotations:
          summary: The release gate kept the newest model back.
      - alert: WearfairHarmInAudit
        expr: wearfair_harmed_subgroups > 0
        labels: {severity: warning}
        annotations:
          summary: On held-out participants, the newest model is shown to do harm against its baseline.
      - alert: WearfairNotMeasuring
        expr: >-
          time() - wearfair_evaluation_timestamp_seconds > 2.5 * (wearfair_evaluation_interval_seconds > 0)
          unless wearfair_monitoring_stopped == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Two evaluation rounds have gone by without new rows being measured.
      - alert: WearfairMonitoringBudgetSpent
        expr: wearfair_monitoring_stopped == 1
        labels: {severity: warning}
        annotations:
          summary: Monitoring has spent its privacy budget, and will raise no more alarms.

  - name: wearfair-service
    rules:
      - alert: WearfairDown
        expr: up{job="wearfair"} == 0 or wearfair_state{state=~"stopped|failed"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The study's server is not running.
      - alert: WearfairWaiting
        expr: wearfair_state{state="waiting"} == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Too few participants have been online for six hours.
      - alert: WearfairNoNodeOnline
        expr: wearfair_nodes_online == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: No node has been online for six hours. `wearfair status STUDY --nodes` says when each left.
      - alert: WearfairProblems
        expr: wearfair_problems > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A node or one of the study's files needs attention. The operator's page says which.
      - alert: WearfairTrainingStalled
        expr: >-
          increase(wearfair_sums_total[30m]) == 0
          and ignoring (state) min_over_time(wearfair_state{state="training"}[30m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Training has completed no sum for half an hour.
      - alert: WearfairSumsAbandoned
        expr: increase(wearfair_sums_abandoned_total[1h]) > 10 + increase(wearfair_sums_total[1h])
        labels: {severity: warning}
        annotations:
          summary: So many nodes drop out that most sums are abandoned.
