# The thresholds are starting points: set them to your budget.
# `anchored` (Prometheus 3.16) takes exact differences; plain increase() extrapolates a short process's spend.
groups:
  - name: claude
    rules:
      - record: job:claude_agent_cost:increase1h
        expr: sum by (job) (increase(claude_agent_cost_total[1h] anchored))
      - record: job:claude_input_tokens:increase1h
        expr: sum by (job) (increase(gen_ai_client_inference_usage_input_tokens_total[1h] anchored))
      # A service that never had a hit has no cache-read series; its rate is 0, not absent.
      - record: job:claude_cache_hit:ratio1h
        expr: |
          (
            sum by (job) (increase(gen_ai_client_inference_usage_cache_read_input_tokens_total[1h] anchored))
            or job:claude_input_tokens:increase1h * 0
          ) / (job:claude_input_tokens:increase1h > 0)

      - alert: ClaudeHourlySpendHigh
        expr: job:claude_agent_cost:increase1h > 50
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} spent ${{ $value | printf "%.2f" }} in the last hour'

      - alert: ClaudeDailySpendHigh
        expr: sum(increase(claude_agent_cost_total[1d] anchored)) > 500
        labels:
          severity: critical
        annotations:
          summary: 'All services together spent ${{ $value | printf "%.2f" }} in the last 24 hours'

      # Only for a service that pays for cache writes, so one that does not cache stays quiet.
      - alert: ClaudeCacheHitRateLow
        expr: |
          job:claude_cache_hit:ratio1h < 0.5
          and
          sum by (job) (increase(gen_ai_client_inference_usage_cache_write_input_tokens_total[1h] anchored)) > 1e6
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} read {{ $value | humanizePercentage }} of its input from the cache in the last hour"

      - alert: ClaudeCacheLossHigh
        expr: sum by (job, claude_agent_cache_cause) (increase(claude_agent_cache_lost_total[1h] anchored)) > 5
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} lost ${{ $value | printf "%.2f" }} to {{ $labels.claude_agent_cache_cause }}
            in the last hour

      # One response in twenty said that less than a tenth of a limit was left.
      - alert: ClaudeRateLimitNear
        expr: |
          histogram_quantile(0.95, sum by (le, job, gen_ai_request_model, claude_agent_rate_limit_name) (
            increase(claude_agent_rate_limit_used_bucket[15m] anchored)
          )) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} is near the limit on {{ $labels.claude_agent_rate_limit_name }}
            of {{ $labels.gen_ai_request_model }}

      - alert: ClaudeRetriesHigh
        expr: |
          (sum by (job, error_type) (increase(claude_agent_retries_total[15m] anchored)) >= 10)
          / on (job) group_left
          sum by (job) (increase(gen_ai_client_inference_duration_seconds_count[15m] anchored))
          > 0.1
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} made {{ $value | printf "%.2f" }} retries a call for {{ $labels.error_type }}
            in the last 15 minutes

      # It comes as a 429, but no retry helps.
      - alert: ClaudeSpendCapReached
        expr: |
          sum by (job) (increase(gen_ai_client_inference_duration_seconds_count{
            anthropic_error_code="enforced_spend_limit_reached"
          }[15m] anchored)) > 0
        labels:
          severity: critical
        annotations:
          summary: "The API refuses the calls of {{ $labels.job }}, as the monthly spend limit is reached"
