from tests.proxy.conftest import ca, origin, plain_origin, start_proxy  # noqa: F401
