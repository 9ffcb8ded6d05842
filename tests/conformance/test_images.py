"""Images that are unusual, or that lack what the pool needs."""

import pytest

from pool_client import BadRequest, PoolError
from tests.conformance.shell import sh
from tests.support.waiting import wait_until

UNUSUAL = """
RUN echo agent:x:1000:1000::/home/agent:/bin/bash >>/etc/passwd && mkdir /home/agent /data \
    && chown -R 1000:1000 /home/agent /data /testbed
USER agent
VOLUME /data
ENTRYPOINT ["false"]
"""


def test_an_image_with_a_user_an_entrypoint_and_a_volume_works(backend, pool, derive):
    image = derive("unusual", UNUSUAL)
    with pool.lease(image) as box:
        assert sh(box, "whoami; echo ~; touch /data/file") == "agent\n/home/agent\n"
        if backend.can_become_root:
            assert sh(box, "whoami", user="root") == "root\n"
        else:
            with pytest.raises(BadRequest, match="user"):
                box.exec("whoami", user="root")
        box.write_file("/testbed/new.txt", "uploaded\n")
        assert sh(box, "stat -c %U new.txt") == "agent\n"
        assert box.exec("sleep 600", timeout=0.3).timed_out
        patch = box.diff()
        volumes = backend.volumes(box.container_id)
    verdict = pool.evaluate(patch, "grep uploaded new.txt", image=image)
    assert verdict.resolved, verdict
    if volumes is not None:
        assert volumes
        wait_until(lambda: not volumes & backend.volumes(), what="the volume to go")


def test_an_image_without_bash_is_refused_and_leaves_no_container(server, pool, derive):
    image = derive("no-bash", "RUN rm /usr/bin/bash")
    # The image's own name holds the word, so that must not be what matches.
    with pytest.raises(BadRequest, match=r"(?<!no-)bash"), pool.lease(image):
        pass
    wait_until(lambda: not server.containers(), what="the container to go")


def test_without_git_commands_work_and_a_diff_says_what_is_missing(server, pool, derive):
    image = derive("no-git", "RUN rm /usr/bin/git")
    with pytest.raises(BadRequest, match=r"(?s)has no git.*hide_future=false"), pool.lease(image):
        pass
    with pool.lease(image, hide_future=False) as box:
        assert sh(box, "echo works") == "works\n"
        with pytest.raises(PoolError, match=r"(?<!no-)\bgit\b") as raised:
            box.diff()
        assert not raised.value.retryable
    wait_until(lambda: not server.containers(), what="the container to go")
