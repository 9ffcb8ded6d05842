"""Every runtime obeys an allow list or refuses it. tests/network has what each policy reaches."""

import pytest

from pool_client import BadRequest


def test_an_allow_list_is_obeyed_or_refused(backend, pool, image):
    if not backend.has_allow_lists:
        with pytest.raises(BadRequest, match="cannot enforce an allow list"):
            pool.request("POST", "/allocate", {"image": image, "allow": ["192.0.2.7"]})
        return
    with pool.lease(image, allow=["192.0.2.7"]) as box:
        assert "eth0" in box.exec("cat /proc/net/route").output
        assert "127.0.0.1" in box.exec("cat /proc/net/fib_trie").output
        box.narrow([])
        with pytest.raises(BadRequest, match="only be narrowed"):
            box.narrow(["192.0.2.7"])
