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

  - name: a limit is near when many responses say so, and not for one peak
    interval: 1m
    input_series:
      - {series: 'claude_agent_rate_limit_used_bucket{job="busy", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="0.9"}', values: "0+90x30"}
      - {series: 'claude_agent_rate_limit_used_bucket{job="busy", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="1.0"}', values: "0+100x30"}
      - {series: 'claude_agent_rate_limit_used_bucket{job="busy", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="+Inf"}', values: "0+100x30"}
      - {series: 'claude_agent_rate_limit_used_bucket{job="calm", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="0.9"}', values: "0+99x30"}
      - {series: 'claude_agent_rate_limit_used_bucket{job="calm", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="1.0"}', values: "0+100x30"}
      - {series: 'claude_agent_rate_limit_used_bucket{job="calm", gen_ai_request_model="opus", claude_agent_rate_limit_name="requests", le="+Inf"}', values: "0+100x30"}
    alert_rule_test:
      - eval_time: 20m
        alertname: ClaudeRateLimitNear
        exp_alerts:
          - exp_labels: {job: busy, gen_ai_request_model: opus, claude_agent_rate_limit_name: requests, severity: warning}
            exp_annotations: {summary: busy is near the limit on requests of opus}

  - name: retries fire when they are many, and a large share of the calls
    interval: 1m
    input_series:
      - {series: 'claude_agent_retries_total{job="api", error_type="overloaded_error"}', values: "0+5x30"}
      - {series: 'gen_ai_client_inference_duration_seconds_count{job="api"}', values: "0+20x30"}
      - {series: 'claude_agent_retries_total{job="large", error_type="overloaded_error"}', values: "0+5x30"}
      - {series: 'gen_ai_client_inference_duration_seconds_count{job="large"}', values: "0+100x30"}
      - {series: 'claude_agent_retries_total{job="cron", error_type="overloaded_error"}', values: "_x10 0 2"}
      - {series: 'gen_ai_client_inference_duration_seconds_count{job="cron"}', values: "_x10 0 1"}
    alert_rule_test:
      - eval_time: 20m
        alertname: ClaudeRetriesHigh
        exp_alerts:
          - exp_labels: {job: api, error_type: overloaded_error, severity: warning}
            exp_annotations: {summary: api made 0.25 retries a call for overloaded_error in the last 15 minutes}

  - name: a spend cap is told from a rate limit
    interval: 1m
    input_series:
      - {series: 'gen_ai_client_inference_duration_seconds_count{job="capped", anthropic_error_code="enforced_spend_limit_reached"}', values: "0 1"}
      - {series: 'gen_ai_client_inference_duration_seconds_count{job="limited", error_type="rate_limit_error"}', values: "0 1"}
    alert_rule_test:
      - eval_time: 5m
        alertname: ClaudeSpendCapReached
        exp_alerts:
          - exp_labels: {job: capped, severity: critical}
            exp_annotations: {summary: "The API refuses the calls of capped, as the monthly spend limit is reached"}
