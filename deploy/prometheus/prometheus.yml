# Scrapes one Lockstep server and loads its alert rules. Copy these lines into your own configuration,
# or start with: prometheus --config.file prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rules know the server by this job's name.
  - job_name: lockstep
    static_configs:
      - targets: ["localhost:8000"]
    # A server that has an API key demands it for /metrics too.
    # authorization:
    #   credentials_file: /etc/prometheus/lockstep.key
