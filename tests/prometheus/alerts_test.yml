# Unit tests for `promtool test rules`. Each gives one alert a history, with a sample a minute, and
# names the times at which it is quiet and a time at which it fires. `AxN` is N + 1 samples of A.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: A restart is not an outage, and other jobs do not count
    interval: 1m
    input_series:
      - series: up{job="lockstep", instance="spark1"}
        values: 1 0 0 1 1 0x5
      - series: up{job="node", instance="spark1"}
        values: 16
    alert_rule_test:
      - {alertname: LockstepDown, eval_time: 2m, exp_alerts: []}
      - {alertname: LockstepDown, eval_time: 6m, exp_alerts: []}
      - alertname: LockstepDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: spark1, job: lockstep, severity: critical}
            exp_annotations:
              summary: spark1 does not answer.
              description: >-
                Read `sudo journalctl -u lockstep-coordinator` on that host. If the server is running,
                check its --host, and that Prometheus sends its API key.

  - name: A job under another name is noticed
    interval: 1m
    input_series:
      - series: up{job="lockstep", instance="spark1"}
        values: 0x10 stale
      - series: up{job="glm", instance="spark1"}
        values: 1x20
    alert_rule_test:
      - {alertname: LockstepNotScraped, eval_time: 10m, exp_alerts: []}
      - alertname: LockstepNotScraped
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: lockstep, severity: warning}
            exp_annotations:
              summary: Prometheus has no job called lockstep.
              description: >-
                Add the scrape job of prometheus.yml. Without it, LockstepDown cannot fire.

  - name: Two deployments in half an hour are not a crash loop
    interval: 1m
    input_series:
      - series: lockstep_start_time_seconds{instance="spark1"}
        values: 100x9 700x9 1300x4 1600x40
    alert_rule_test:
      - {alertname: LockstepRestarting, eval_time: 24m, exp_alerts: []}
      - {alertname: LockstepRestarting, eval_time: 60m, exp_alerts: []}
      - alertname: LockstepRestarting
        eval_time: 26m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: critical}
            exp_annotations:
              summary: spark1 has restarted 3 times in 30 minutes.
              description: >-
                The last lines before each start in `sudo journalctl -u lockstep-coordinator` say why.

  - name: Lines that were dropped long ago are forgotten
    interval: 1m
    input_series:
      - series: lockstep_log_lines_dropped_total{instance="spark1"}
        values: 9x20 12x30
    alert_rule_test:
      - {alertname: LockstepLogLinesDropped, eval_time: 20m, exp_alerts: []}
      - {alertname: LockstepLogLinesDropped, eval_time: 40m, exp_alerts: []}
      - alertname: LockstepLogLinesDropped
        eval_time: 22m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 is dropping lines of its log.
              description: >-
                Whatever reads its standard error has stalled. Check journald, the pipe or the disk.

  - name: Eight minutes of loading are normal
    interval: 1m
    input_series:
      - series: lockstep_ready{instance="spark1"}
        values: 0x8 1x5 0x12
    alert_rule_test:
      - {alertname: LockstepNotReady, eval_time: 8m, exp_alerts: []}
      - {alertname: LockstepNotReady, eval_time: 24m, exp_alerts: []}
      - alertname: LockstepNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: critical}
            exp_annotations:
              summary: spark1 has not been able to run a request for 10 minutes.
              description: >-
                /health gives the cause and any missing host. Read `sudo journalctl -u lockstep-worker`
                there. A group that does not fit on fewer nodes, as on two Sparks, waits for the
                lost one.

  - name: A group that is still waiting for its workers is not degraded, nor is a whole one
    interval: 1m
    input_series:
      - series: lockstep_ranks{instance="spark1"}
        values: 3x9 4x9 3x9
      - series: lockstep_ranks_wanted{instance="spark1"}
        values: 4x29
      - series: lockstep_ready{instance="spark1"}
        values: 0x9 1x19
    alert_rule_test:
      - {alertname: LockstepDegraded, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepDegraded, eval_time: 19m, exp_alerts: []}
      - {alertname: LockstepDegraded, eval_time: 24m, exp_alerts: []}
      - alertname: LockstepDegraded
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 is serving on only 3 of its ranks.
              description: >-
                /health names the missing host. Start lockstep-worker there, and the group grows
                back by itself.

  - name: One reboot of a node is not a pattern, and two are
    interval: 1m
    input_series:
      - series: lockstep_recoveries_total{instance="spark1"}
        values: 0x70 1x4 2x9 3x4 4x70
    alert_rule_test:
      - {alertname: LockstepRepeatedRecoveries, eval_time: 88m, exp_alerts: []}
      - {alertname: LockstepRepeatedRecoveries, eval_time: 155m, exp_alerts: []}
      - alertname: LockstepRepeatedRecoveries
        eval_time: 92m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 keeps losing ranks.
              description: >-
                The status page lists each recovery's cause. If they name one host, check its cable,
                cooling and free memory, and run `lockstep doctor`.

  - name: One disagreement is enough, and a restart's reset is none
    interval: 1m
    input_series:
      - series: lockstep_disagreements_total{instance="spark1"}
        values: 2x9 0x9 1x9
    alert_rule_test:
      - {alertname: LockstepRanksDisagree, eval_time: 19m, exp_alerts: []}
      - alertname: LockstepRanksDisagree
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: critical}
            exp_annotations:
              summary: The ranks of spark1 gave different results for one step.
              description: >-
                No token of that step went out, but a link, a GPU or its memory is damaging data.
                The log names the ranks. Run `lockstep doctor`.

  - name: A group that falls back to TCP is reported
    interval: 1m
    input_series:
      - series: lockstep_ranks_on_tcp{instance="spark1"}
        values: 0x9 2x9
    alert_rule_test:
      - {alertname: LockstepGathersOverTcp, eval_time: 9m, exp_alerts: []}
      - alertname: LockstepGathersOverTcp
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: The ranks of spark1 exchange data over TCP, not RDMA.
              description: >-
                That is many times slower. `lockstep doctor` says why NCCL found no RDMA.

  - name: A failed request is reported for a quarter of an hour
    interval: 1m
    input_series:
      - series: lockstep_requests_failed_total{instance="spark1"}
        values: 0x9 1x30
    alert_rule_test:
      - {alertname: LockstepRequestsFailing, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepRequestsFailing, eval_time: 30m, exp_alerts: []}
      - alertname: LockstepRequestsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 has ended requests with an error.
              description: >-
                Look for "failed" in its log. A request may have waited out --hold, outgrown a
                smaller group, or met logits that are not finite, which points to a damaged
                checkpoint.

  - name: A refused request is reported for a quarter of an hour
    interval: 1m
    input_series:
      - series: lockstep_requests_refused_total{instance="spark1"}
        values: 0x9 1x30
    alert_rule_test:
      - {alertname: LockstepRequestsRefused, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepRequestsRefused, eval_time: 30m, exp_alerts: []}
      - alertname: LockstepRequestsRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 has refused requests because its queue was full.
              description: Have clients send fewer at once, or raise --parallel.

  - name: Neither a modest queue nor a short burst is a backlog
    interval: 1m
    input_series:
      - series: lockstep_requests_queued{instance="spark1"}
        values: 100x9 250x2 0 250x9
    alert_rule_test:
      - {alertname: LockstepQueueNearlyFull, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepQueueNearlyFull, eval_time: 12m, exp_alerts: []}
      - alertname: LockstepQueueNearlyFull
        eval_time: 19m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 has 250 requests waiting, of at most 256.
              description: Have clients send fewer at once, or raise --parallel.

  - name: 400 MiB are within the budget for requests, and 500 are near its end
    interval: 1m
    input_series:
      - series: lockstep_held_bytes{instance="spark1"}
        values: 419430400x9 524288000x9
    alert_rule_test:
      - {alertname: LockstepRequestMemoryNearlyFull, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepRequestMemoryNearlyFull, eval_time: 14m, exp_alerts: []}
      - alertname: LockstepRequestMemoryNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 is about to refuse large requests.
              description: >-
                Look for clients that send many images at once, or do not read their replies.

  - name: A rare pause is normal
    interval: 1m
    input_series:
      - series: lockstep_pauses_total{instance="spark1"}
        values: 0x20 2x20 3+1x10
    alert_rule_test:
      - {alertname: LockstepCacheTooSmall, eval_time: 30m, exp_alerts: []}
      - alertname: LockstepCacheTooSmall
        eval_time: 50m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 keeps pausing requests because its KV cache is full.
              description: >-
                Each may have to be read again. Lower --parallel, or make room with --kv-cache fp8
                or more nodes.

  - name: A failed write is reported for an hour
    interval: 1m
    input_series:
      - series: lockstep_disk_cache_failed_writes_total{instance="spark1"}
        values: 0x9 1x70
    alert_rule_test:
      - {alertname: LockstepDiskCacheWritesFailing, eval_time: 9m, exp_alerts: []}
      - {alertname: LockstepDiskCacheWritesFailing, eval_time: 75m, exp_alerts: []}
      - alertname: LockstepDiskCacheWritesFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: spark1, severity: warning}
            exp_annotations:
              summary: spark1 cannot write to its disk cache.
              description: >-
                Replies are unharmed, but a restart will lose conversations. Check the free space of
                --cache-dir on each node, and that --cache-disk can hold the longest one.

  - name: An upgrade's foreign entries are no fault, but damaged and slow ones are
    interval: 1m
    input_series:
      - series: lockstep_disk_cache_rejected_total{cause="foreign", instance="spark1"}
        values: 0 0 40x20
      - series: lockstep_disk_cache_rejected_total{cause="damaged", instance="spark1"}
        values: 0x9 1x9
      - series: lockstep_disk_cache_rejected_total{cause="slow", instance="spark1"}
        values: 0x9 1x9
    alert_rule_test:
      - {alertname: LockstepDiskCacheReadsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: LockstepDiskCacheReadsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: spark1, cause: damaged, severity: warning}
            exp_annotations:
              summary: spark1 has met damaged entries in its disk cache.
              description: >-
                Replies are unharmed, but those prompts are read again. Check each node's disk.
          - exp_labels: {instance: spark1, cause: slow, severity: warning}
            exp_annotations:
              summary: spark1 has met slow entries in its disk cache.
              description: >-
                Replies are unharmed, but those prompts are read again. Check each node's disk.
