"""What a span says: names, attributes, content and masking, metrics and log events."""
