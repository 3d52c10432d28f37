# Merged with jaeger.yaml. Badger puts each attribute into an index key, and refuses the whole span when a key
# exceeds 65,000 bytes. Content that is too large is replaced by a note, so that the rest of the span is stored.
# The note's name begins with gen_ai, which puts it on the tab where the content would have been.
#
# Jaeger has no processor that edits on a condition of size. So each of three stages splits the spans with two
# filters (a filter drops what matches), edits one side and joins them again.
processors:
  filter/history_fits:
    traces:
      span:
        - >-
          span.attributes["gen_ai.input.messages"] != nil
          and Len(String(span.attributes["gen_ai.input.messages"])) > 64500
  filter/history_too_large:
    traces:
      span:
        - span.attributes["gen_ai.input.messages"] == nil
        - Len(String(span.attributes["gen_ai.input.messages"])) <= 64500
  attributes/history:
    actions:
      - {action: delete, key: gen_ai.input.messages}
      - {action: insert, key: gen_ai.removed.input_messages, value: too large for Badger}

  filter/system_fits:
    traces:
      span:
        - >-
          span.attributes["gen_ai.system_instructions"] != nil
          and Len(String(span.attributes["gen_ai.system_instructions"])) > 64500
  filter/system_too_large:
    traces:
      span:
        - span.attributes["gen_ai.system_instructions"] == nil
        - Len(String(span.attributes["gen_ai.system_instructions"])) <= 64500
  attributes/system:
    actions:
      - {action: delete, key: gen_ai.system_instructions}
      - {action: insert, key: gen_ai.removed.system_instructions, value: too large for Badger}

  filter/rest_fits:
    traces:
      span: ["(${file:oversized.ottl})"]
  filter/rest_too_large:
    traces:
      span: ["not (${file:oversized.ottl})"]
  attributes/rest:
    actions:
      - {action: delete, key: gen_ai.output.messages}
      - {action: delete, key: gen_ai.tool.definitions}
      - {action: delete, key: gen_ai.tool.call.arguments}
      - {action: delete, key: gen_ai.tool.call.result}
      - {action: insert, key: gen_ai.removed.reply_or_tool_content, value: too large for Badger}

connectors:
  forward/after_history:
  forward/after_system:
  forward/fitting:

service:
  pipelines:
    traces/history_fits:
      receivers: [otlp]
      processors: [filter/history_fits]
      exporters: [forward/after_history]
    traces/history_too_large:
      receivers: [otlp]
      processors: [filter/history_too_large, attributes/history]
      exporters: [forward/after_history]
    traces/system_fits:
      receivers: [forward/after_history]
      processors: [filter/system_fits]
      exporters: [forward/after_system]
    traces/system_too_large:
      receivers: [forward/after_history]
      processors: [filter/system_too_large, attributes/system]
      exporters: [forward/after_system]
    traces/rest_fits:
      receivers: [forward/after_system]
      processors: [filter/rest_fits]
      exporters: [forward/fitting]
    traces/rest_too_large:
      receivers: [forward/after_system]
      processors: [filter/rest_too_large, attributes/rest]
      exporters: [forward/fitting]
