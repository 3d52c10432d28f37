# The fleet's one OTLP address. Jaeger takes only spans and cannot route them, so this is an OpenTelemetry Collector.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        max_recv_msg_size_mib: 64 # The default of 4 refuses a batch of spans with captured content.
      http:
        endpoint: 0.0.0.0:4318
        max_request_body_size: 67108864

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  # A sampler has to see the whole trace. Fixed names keep each trace's route while a collector restarts.
  load_balancing:
    routing_key: traceID
    resolver:
      static:
        hostnames: [collector-1:4317, collector-2:4317, collector-3:4317]
    protocol:
      otlp:
        tls:
          insecure: true
  otlp_http/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp
    sending_queue:
      num_consumers: 1 # Keeps a process's reports in order.
  nop:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
    # `--metrics` sends log events too. They are accepted and discarded; name your log store here to keep them.
    logs:
      receivers: [otlp]
      exporters: [nop]
