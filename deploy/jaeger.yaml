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
    # The pipelines of size-guard.yaml lead from the receiver to here. There is no batch processor,
    # so a span is written before its sender is told so.
    traces:
      receivers: [forward/fitting]
      processors: [attributes/first_tab]
      exporters: [jaeger_storage_exporter]
