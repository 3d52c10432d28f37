# Merged with jaeger.yaml or collector.yaml. A call opens on Jaeger's GenAI tab, which shows only attributes whose
# names begin with gen_ai. So the cost and the cache's verdict get a copy under such a name.
processors:
  attributes/first_tab:
    actions:
      - {action: insert, key: gen_ai.cache.outcome, from_attribute: claude_agent.cache.outcome}
      - {action: insert, key: gen_ai.cache.cause, from_attribute: claude_agent.cache.cause}
      - {action: insert, key: gen_ai.cache.location, from_attribute: claude_agent.cache.location}
      - {action: insert, key: gen_ai.cache.lost_usd, from_attribute: claude_agent.cache.lost_usd}
      - {action: insert, key: gen_ai.cost.total_usd, from_attribute: claude_agent.cost.total_usd}
      # A cost that leaves something out says so on the same tab.
      - {action: insert, key: gen_ai.cost.unpriced_calls, from_attribute: claude_agent.cost.unpriced_calls}
      - {action: insert, key: gen_ai.cost.partial_calls, from_attribute: claude_agent.cost.partial_calls}
      - {action: insert, key: gen_ai.usage.partial, from_attribute: claude_agent.usage.partial}

extensions:
  jaeger_query:
    ui:
      config_file: jaeger-ui.json
