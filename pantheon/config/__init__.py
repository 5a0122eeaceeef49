"""The settings file, `PANTHEON_HOME/config.yaml`."""
