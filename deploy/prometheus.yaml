# Nothing is scraped: the gateway pushes. service.name becomes `job`, and service.instance.id `instance`.
global:
  evaluation_interval: 1m

rule_files: [alerts.yaml]

storage:
  tsdb:
    out_of_order_time_window: 30m # Reports that were retried, or come from a slow clock.
