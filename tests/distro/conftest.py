from tests.support.warm_fixture import warm, warm_server  # noqa: F401
