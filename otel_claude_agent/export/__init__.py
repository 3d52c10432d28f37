"""Where spans go.

In the traced program, `providers` collects the spans and `feed` turns each into a message. The messages
reach `destinations`, in the same process under `configure` and in the delivery process under `run`. Each
`destination` then does its own job: `saving` writes the file, and `span_export`, `metric_export` and
`log_export` queue in an `outbox` for one of OpenTelemetry's `exporters`.
"""

EXIT_SECONDS = 2.2
"""How long an exit waits for a collector that takes nothing. The manual promises 2.5 seconds in all."""
