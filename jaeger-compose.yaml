# Jaeger on one machine; traces survive a restart. See docs/jaeger.md.
#   docker compose -f jaeger-compose.yaml up -d --wait
name: otel-claude-jaeger

services:
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    command: [--config, jaeger.yaml, --config, size-guard.yaml, --config, first-tab.yaml]
    working_dir: /etc/jaeger
    environment:
      OTEL_TRACES_SAMPLER: always_off # Jaeger would otherwise store traces of its own queries.
    ports:
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
      - 127.0.0.1:16686:16686 # UI and API
    volumes:
      - ./deploy/jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
      - ./deploy/size-guard.yaml:/etc/jaeger/size-guard.yaml:ro
      - ./deploy/oversized.ottl:/etc/jaeger/oversized.ottl:ro
      - ./deploy/first-tab.yaml:/etc/jaeger/first-tab.yaml:ro
      - ./deploy/jaeger-ui.json:/etc/jaeger/jaeger-ui.json:ro
      # A new volume takes the permissions of its mount point, and the image's user can write only to /tmp.
      - traces:/tmp
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  traces:
