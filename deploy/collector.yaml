# One Jaeger of the fleet: tail sampling, then OpenSearch. The image sets JAEGER_LISTEN_HOST to 0.0.0.0.
#
# notable.ottl says which spans matter: errors, cache misses and high costs. It is OTTL because the sampler's
# numeric_attribute policy reads every double as 0.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:JAEGER_LISTEN_HOST:-127.0.0.1}:4317
        max_recv_msg_size_mib: 64 # As much as the gateway accepts.

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 2048
  tail_sampling:
    decision_wait: 5m # From the arrival of a trace's first span.
    num_traces: 100000
    decision_cache:
      sampled_cache_size: 1000000 # Later spans of a kept trace are kept too.
    policies:
      - name: notable
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span: ["(${file:notable.ottl})"]
      # An agent that has run this long may outlast decision_wait, and fail or grow costly afterwards.
      - name: long-running
        type: latency
        latency:
          threshold_ms: 120000
      - name: others
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:KEEP_OTHERS_PERCENT}
  # A filter drops what matches.
  filter/only_notable:
    error_mode: ignore
    traces:
      span: ["not (${file:notable.ottl})"]
  filter/except_notable:
    error_mode: ignore
    traces:
      span: ["(${file:notable.ottl})"]

exporters:
  jaeger_storage_exporter:
    trace_storage: traces

extensions:
  jaeger_storage:
    backends:
      traces:
        opensearch:
          server_urls: [http://opensearch:9200]
          max_span_age: 360h # How far back a trace is found by its id; covers the index cleaner's 14 days.
          indices: # For one node. Raise both on a cluster.
            spans: {shards: 1, replicas: 0}
            services: {shards: 1, replicas: 0}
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
    # A notable span is stored at once, even one that arrives after its trace was dropped.
    traces/notable:
      receivers: [otlp]
      processors: [memory_limiter, filter/only_notable, attributes/first_tab]
      exporters: [jaeger_storage_exporter]
    # The sampler sees every span, and stores those of a kept trace that the other pipeline has not.
    traces/sampled:
      receivers: [otlp]
      processors: [memory_limiter, tail_sampling, filter/except_notable, attributes/first_tab]
      exporters: [jaeger_storage_exporter]
