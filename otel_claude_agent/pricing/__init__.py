"""What a call costs. Nothing here knows of OpenTelemetry."""
