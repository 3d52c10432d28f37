# The parts of otel/opentelemetry-collector-contrib that deploy/gateway.yaml uses, at the image's release.
# .ci/tools hands this to the OpenTelemetry Collector Builder.
dist:
  name: otelcol-contrib
  version: 0.159.0
  output_path: .
receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.159.0
processors:
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.159.0
exporters:
  - gomod: go.opentelemetry.io/collector/exporter/nopexporter v0.159.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.159.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/loadbalancingexporter v0.159.0
