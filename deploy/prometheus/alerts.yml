# Prometheus alert rules for Lockstep. They expect a scrape job called "lockstep", as in
# prometheus.yml. A critical alert means that requests are not served, or that hardware is damaging
# data. A warning means that service is slower or less safe than it should be.
groups:
  - name: lockstep-server
    rules:
      - alert: LockstepDown
        expr: up{job="lockstep"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: >-
            Read `sudo journalctl -u lockstep-coordinator` on that host. If the server is running, check
            its --host, and that Prometheus sends its API key.

      - alert: LockstepNotScraped
        expr: absent(up{job="lockstep"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no job called lockstep.
          description: Add the scrape job of prometheus.yml. Without it, LockstepDown cannot fire.

      - alert: LockstepRestarting
        expr: changes(lockstep_start_time_seconds[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          description: The last lines before each start in `sudo journalctl -u lockstep-coordinator` say why.

      - alert: LockstepLogLinesDropped
        expr: increase(lockstep_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping lines of its log."
          description: Whatever reads its standard error has stalled. Check journald, the pipe or the disk.

  - name: lockstep-group
    rules:
      # By default a held request gives up after 15 minutes, so this fires before the first does.
      - alert: LockstepNotReady
        expr: lockstep_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not been able to run a request for 10 minutes."
          description: >-
            /health gives the cause and any missing host. Read `sudo journalctl -u lockstep-worker` there.
            A group that does not fit on fewer nodes, as on two Sparks, waits for the lost one.

      - alert: LockstepDegraded
        expr: lockstep_ranks < lockstep_ranks_wanted and lockstep_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is serving on only {{ $value }} of its ranks."
          description: >-
            /health names the missing host. Start lockstep-worker there, and the group grows back by
            itself.

      # A node that reboots costs up to two recoveries: one to shrink, and one to grow back.
      - alert: LockstepRepeatedRecoveries
        expr: increase(lockstep_recoveries_total[1h]) >= 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing ranks."
          description: >-
            The status page lists each recovery's cause. If they name one host, check its cable,
            cooling and free memory, and run `lockstep doctor`.

      - alert: LockstepRanksDisagree
        expr: increase(lockstep_disagreements_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The ranks of {{ $labels.instance }} gave different results for one step."
          description: >-
            No token of that step went out, but a link, a GPU or its memory is damaging data. The log
            names the ranks. Run `lockstep doctor`.

      - alert: LockstepGathersOverTcp
        expr: lockstep_ranks_on_tcp > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The ranks of {{ $labels.instance }} exchange data over TCP, not RDMA."
          description: That is many times slower. `lockstep doctor` says why NCCL found no RDMA.

  - name: lockstep-requests
    rules:
      - alert: LockstepRequestsFailing
        expr: increase(lockstep_requests_failed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has ended requests with an error."
          description: >-
            Look for "failed" in its log. A request may have waited out --hold, outgrown a smaller
            group, or met logits that are not finite, which points to a damaged checkpoint.

      - alert: LockstepRequestsRefused
        expr: increase(lockstep_requests_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused requests because its queue was full."
          description: Have clients send fewer at once, or raise --parallel.

      # The queue holds 256 requests.
      - alert: LockstepQueueNearlyFull
        expr: lockstep_requests_queued > 192
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} requests waiting, of at most 256."
          description: Have clients send fewer at once, or raise --parallel.

      # Open requests and unsent replies may hold 512 MiB.
      - alert: LockstepRequestMemoryNearlyFull
        expr: lockstep_held_bytes > 0.9 * 512 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is about to refuse large requests."
          description: Look for clients that send many images at once, or do not read their replies.

  - name: lockstep-cache
    rules:
      - alert: LockstepCacheTooSmall
        expr: increase(lockstep_pauses_total[15m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps pausing requests because its KV cache is full."
          description: >-
            Each may have to be read again. Lower --parallel, or make room with --kv-cache fp8 or more
            nodes.

      - alert: LockstepDiskCacheWritesFailing
        expr: increase(lockstep_disk_cache_failed_writes_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its disk cache."
          description: >-
            Replies are unharmed, but a restart will lose conversations. Check the free space of
            --cache-dir on each node, and that --cache-disk can hold the longest one.

      # Foreign entries are left by every upgrade, and are no fault.
      - alert: LockstepDiskCacheReadsFailing
        expr: increase(lockstep_disk_cache_rejected_total{cause=~"damaged|slow"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has met {{ $labels.cause }} entries in its disk cache."
          description: Replies are unharmed, but those prompts are read again. Check each node's disk.
