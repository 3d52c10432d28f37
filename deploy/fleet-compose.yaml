# A gateway, three sampling Jaeger collectors on OpenSearch, Prometheus and Grafana. See docs/jaeger.md.
#   docker compose -f deploy/fleet-compose.yaml up -d
name: otel-claude-fleet

x-jaeger: &jaeger
  image: jaegertracing/jaeger:2.20.0
  command: [--config, collector.yaml, --config, first-tab.yaml]
  working_dir: /etc/jaeger
  environment:
    KEEP_COST_USD: ${KEEP_COST_USD:-0.50}
    KEEP_OTHERS_PERCENT: ${KEEP_OTHERS_PERCENT:-10}
    OTEL_TRACES_SAMPLER: always_off # Jaeger would otherwise store traces of its own queries.
  volumes:
    - ./collector.yaml:/etc/jaeger/collector.yaml:ro
    - ./notable.ottl:/etc/jaeger/notable.ottl:ro
    - ./first-tab.yaml:/etc/jaeger/first-tab.yaml:ro
    - ./jaeger-ui.json:/etc/jaeger/jaeger-ui.json:ro
  depends_on:
    opensearch:
      condition: service_healthy
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]
    interval: 5s
    retries: 12
  restart: unless-stopped

services:
  gateway:
    image: otel/opentelemetry-collector-contrib:0.159.0
    command: [--config, /etc/otelcol-contrib/gateway.yaml]
    ports:
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
    volumes:
      - ./gateway.yaml:/etc/otelcol-contrib/gateway.yaml:ro
    depends_on: [collector-1, collector-2, collector-3, prometheus]
    restart: unless-stopped

  # A collector added here is also added to the hostnames in gateway.yaml.
  collector-1: *jaeger
  collector-2: *jaeger
  collector-3: *jaeger

  # The gateway sends it nothing, so a heavy search never competes with sampling.
  jaeger-ui:
    <<: *jaeger
    ports:
      - 127.0.0.1:16686:16686

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      OPENSEARCH_JAVA_OPTS: -Xms2g -Xmx2g
      # It has no published port; only the services in this file reach it.
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
    ulimits:
      nofile: 65536
    volumes:
      - traces:/usr/share/opensearch/data
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow&timeout=3s"]
      interval: 5s
      retries: 60
    restart: unless-stopped

  # Jaeger writes one index a day and deletes none. This drops those older than 14 days.
  index-cleaner:
    image: jaegertracing/jaeger-es-index-cleaner:1.76.0
    entrypoint: [sh, -c, "while /go/bin/es-index-cleaner-linux 14 http://opensearch:9200; do sleep 3600; done"]
    init: true
    depends_on:
      opensearch:
        condition: service_healthy
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.enable-otlp-receiver
      # A process may report only once, as it exits. This stores the zero that its counters started from.
      - --enable-feature=created-timestamp-zero-ingestion
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.4.2
    environment:
      # Read-only for whoever reaches the port, and no admin account with a known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/claude.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/claude.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/claude.yaml:ro
      - ./grafana/claude.json:/etc/grafana/dashboards/claude.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  traces:
  metrics:
