# For `promtool test rules`. One sample a minute; a series starts with the zero that Prometheus stores for it.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
fuzzy_compare: true

tests:
  - name: short processes add up exactly, and the alert ends an hour after them
    interval: 1m
    input_series:
      - {series: 'claude_agent_cost_total{job="cron", instance="a"}', values: "0 30"}
      - {series: 'claude_agent_cost_total{job="cron", instance="b"}', values: "_x20 0 20.25"}
      - {series: 'claude_agent_cost_total{job="under", instance="c"}', values: "0 49"}
    alert_rule_test:
      - {eval_time: 15m, alertname: ClaudeHourlySpendHigh}
      - eval_time: 30m
        alertname: ClaudeHourlySpendHigh
        exp_alerts:
          - exp_labels: {job: cron, severity: warning}
            exp_annotations: {summary: cron spent $50.25 in the last hour}
      - {eval_time: 70m, alertname: ClaudeHourlySpendHigh}

  - name: an old server's lifetime total is not this hour's spend, but steady spend reaches the daily limit
    interval: 1m
    input_series:
      - {series: 'claude_agent_cost_total{job="api", instance="a"}', values: "9000+0.25x1500"}
      - {series: 'claude_agent_cost_total{job="worker", instance="b"}', values: "0+0.25x1500"}
    alert_rule_test:
      - {eval_time: 2h, alertname: ClaudeHourlySpendHigh}
      - {eval_time: 16h, alertname: ClaudeDailySpendHigh}
      - eval_time: 25h
        alertname: ClaudeDailySpendHigh
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: All services together spent $720.00 in the last 24 hours}

  - name: a low hit rate fires for services that write to the cache, with or without any hit
    interval: 1m
    input_series:
      - {series: 'gen_ai_client_inference_usage_input_tokens_total{job="poor"}', values: "0+100000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_read_input_tokens_total{job="poor"}', values: "0+25000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_write_input_tokens_total{job="poor"}', values: "0+70000x90"}
      - {series: 'gen_ai_client_inference_usage_input_tokens_total{job="never"}', values: "0+100000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_write_input_tokens_total{job="never"}', values: "0+90000x90"}
      - {series: 'gen_ai_client_inference_usage_input_tokens_total{job="good"}', values: "0+1000000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_read_input_tokens_total{job="good"}', values: "0+900000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_write_input_tokens_total{job="good"}', values: "0+90000x90"}
      - {series: 'gen_ai_client_inference_usage_input_tokens_total{job="uncached"}', values: "0+100000x90"}
      - {series: 'gen_ai_client_inference_usage_input_tokens_total{job="tiny"}', values: "0+2000x90"}
      - {series: 'gen_ai_client_inference_usage_cache_write_input_tokens_total{job="tiny"}', values: "0+2000x90"}
    alert_rule_test:
      - {eval_time: 20m, alertname: ClaudeCacheHitRateLow}
      - eval_time: 60m
        alertname: ClaudeCacheHitRateLow
        exp_alerts:
          - exp_labels: {job: poor, severity: warning}
            exp_annotations: {summary: poor read 25% of its input from the cache in the last hour}
          - exp_labels: {job: never, severity: warning}
            exp_annotations: {summary: never read 0% of its input from the cache in the last hour}

  - name: a cache loss names its cause
    interval: 1m
    input_series:
      - {series: 'claude_agent_cache_lost_total{job="api", claude_agent_cache_cause="system_changed"}', values: "0+0.125x60"}
      - {series: 'claude_agent_cache_lost_total{job="api", claude_agent_cache_cause="expired"}', values: "0+0.01x60"}
    alert_rule_test:
      - eval_time: 60m
        alertname: ClaudeCacheLossHigh
        exp_alerts:
          - exp_labels: {job: api, claude_agent_cache_cause: system_changed, severity: warning}
            exp_annotations: {summary: api lost $7.50 to system_changed in the last hour}
