"""`otel-claude run`: starting a traced program, and the process that delivers its spans.

The `launcher` starts the `delivery` process, and then becomes the program or its parent (`signal_relay`).
Every Python that the program starts runs `bootstrap/sitecustomize.py` and then `startup`, which finds the
`run_config` in the environment. It writes its steps to the `channel`, a private `folder` of files, and the
`channel_reader` of the delivery process hands them to the destinations.
"""
