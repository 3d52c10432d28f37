"""What `otel-claude run` costs with a real exporter on: in the program, and in the delivery process."""
