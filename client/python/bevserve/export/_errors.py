"""What the exporters raise."""


class ExportError(ValueError):
    """The model, its configuration or the sample cannot be exported. Nothing was written."""
