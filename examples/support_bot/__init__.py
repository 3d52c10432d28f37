"""An example of a test with a tape."""
