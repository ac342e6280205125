"""HTTP in pieces, for what a client library would not send."""

import http.client

from tests.support.http_proxy import Answer


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: proxy", *headers, "", ""]).encode()


def read_answer(client):
    with http.client.HTTPResponse(client) as reply:
        reply.begin()
        return Answer(reply.status, reply.headers, reply.read())
