"""Recordings as sequences of frames. None is held in memory."""
