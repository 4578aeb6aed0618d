"""The `bevtools` command."""
