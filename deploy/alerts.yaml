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
