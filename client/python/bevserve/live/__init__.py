"""Frames from images and poses that arrive one at a time."""
