"""The rootless runtime, as an ordinary user who has subordinate ids, cgroups and /dev/net/tun."""

from contextlib import contextmanager

from tests.rootless.account import Account


class RootlessBackend:
    kills_whole_containers = False
    can_become_root = True
    has_allow_lists = True
    can_copy = True

    def __init__(self, account):
        self.pool, self.provide = account.pool, account.provide

    def volumes(self, container_id=None):
        return None


@contextmanager
def backend():
    with Account() as account:
        yield RootlessBackend(account)
