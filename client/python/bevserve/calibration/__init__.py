"""Readers of other tools' calibration files: a module for each tool."""
