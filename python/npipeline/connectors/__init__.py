"""Sources and sinks for outside systems, a module each."""
