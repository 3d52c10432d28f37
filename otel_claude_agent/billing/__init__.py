"""Prices and the cache diagnosis. Nothing here knows of OpenTelemetry."""
