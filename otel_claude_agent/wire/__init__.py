"""The formats of requests, responses and transcripts, free of any SDK."""
