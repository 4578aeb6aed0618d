# The FFmpeg that the tests build this plug-in against. It is too large for the other environments.
name: bevserve-ffmpeg
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ffmpeg=8.1=lgpl*
