version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # Its names are another protocol's.
  ignore:
    - inference
breaking:
  use:
    - FILE
