from tests.e2e.conftest import backend, samples  # noqa: F401
