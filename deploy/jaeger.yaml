# Jaeger on one machine: every span is kept, in Badger. The image sets JAEGER_LISTEN_HOST to 0.0.0.0.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:JAEGER_LISTEN_HOST:-127.0.0.1}:4317
        max_recv_msg_size_mib: 64 # The default of 4 refuses a batch of spans with captured content.
      http:
        endpoint: ${env:JAEGER_LISTEN_HOST:-127.0.0.1}:4318
        max_request_body_size: 67108864

# Badger puts each attribute into an index key, and refuses the whole span when a key exceeds 65,000 bytes.
# Such a span is stored without its content, so that its timing, tokens and cost are not lost with it.
processors:
  # A filter drops what matches.
  filter/except_oversized:
    error_mode: ignore
    traces:
      span: ["(${file:oversized.ottl})"]
  filter/only_oversized:
    error_mode: ignore
    traces:
      span: ["not (${file:oversized.ottl})"]
  attributes/remove_content:
    actions:
      - action: delete
        pattern: ^gen_ai\.((input|output)\.messages|system_instructions|tool\.(definitions|call\.(arguments|result)))$$
      - action: insert
        key: jaeger.content_removed
        value: too large for Badger

exporters:
  jaeger_storage_exporter:
    trace_storage: traces

extensions:
  jaeger_storage:
    backends:
      traces:
        badger:
          ephemeral: false
          directories:
            keys: /tmp/jaeger/keys
            values: /tmp/jaeger/values
          ttl:
            spans: 168h
  jaeger_query:
    storage:
      traces: traces
    http:
      endpoint: ${env:JAEGER_LISTEN_HOST:-127.0.0.1}:16686
    grpc:
      endpoint: 127.0.0.1:16685
  healthcheckv2:
    use_v2: true
    http:
      endpoint: 127.0.0.1:13133

service:
  extensions: [jaeger_storage, jaeger_query, healthcheckv2]
  pipelines:
    # No batch processor: a span is written before its sender is told so.
    traces:
      receivers: [otlp]
      processors: [filter/except_oversized]
      exporters: [jaeger_storage_exporter]
    traces/oversized:
      receivers: [otlp]
      processors: [filter/only_oversized, attributes/remove_content]
      exporters: [jaeger_storage_exporter]
