"""The HTTP server and the encoders that the scripted API and a replay both use."""
