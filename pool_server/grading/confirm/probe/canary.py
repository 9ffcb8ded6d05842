"""A test that must fail. The server gives it a random name."""


def test_CANARY(*case):
    raise AssertionError
