"""What a span says: names, plain records, operations, listeners, content and metrics."""
