"""The proxy's sections give no figures for a run in which the wrong thing happened."""

from contextlib import closing

import pytest

from benchmarks import proxied
from benchmarks.proxied import DONE, Client, WrongRun


def test_a_request_that_the_upstream_gets_twice_or_never_spoils_the_run():
    def run():
        with proxied.upstream() as upstream, closing(Client(upstream, upstream.port)) as client:
            assert client.post("once")["id"] == "re_once"
            upstream.verify()
            upstream.asked.add("lost")
            with pytest.raises(WrongRun, match="lost 0 times"):
                upstream.verify()
            client.post("lost")
            client.post("once")

    with pytest.raises(WrongRun, match="once 2 times"):
        run()


def test_a_reply_that_is_not_done_spoils_the_run():
    with (
        proxied.upstream() as upstream,
        closing(Client(upstream, upstream.port, DONE)) as client,
        pytest.raises(WrongRun, match="The reply to unprotected"),
    ):
        client.post("unprotected")
