"""The `s3` kind: the metadata of one object, or of all under a prefix. No content is read."""

import hashlib
from collections.abc import Container, Generator, Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from functools import partial
from typing import NoReturn
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import httpx
from awscrt import auth
from awscrt.http import HttpHeaders, HttpRequest
from pydantic import JsonValue

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, S3Source
from kubeffect.core.verification.judge import Page, ReadError
from kubeffect.core.verification.source_validation import has_dot_segment
from kubeffect.core.verification.templates import fill
from kubeffect_verifiers.credentials import secret, tls_context
from kubeffect_verifiers.http_client import CONCURRENCY, Server, Session, page_numbers
from kubeffect_verifiers.memory import MAX_PAGE_WEIGHT, require_within, weight
from kubeffect_verifiers.reading import Reading

PAGE_SIZE = 100

# A hundred keys of the greatest length, with every character escaped, take less.
_MAX_LISTING_BYTES = 1 << 20
_XML_BYTES_PER_UNIT = 16


class S3Reader:
    concurrency = CONCURRENCY

    def __init__(self, source: S3Source) -> None:
        self.criteria: Criteria = source
        self._source = source
        self._url = bucket_url(source)
        credentials = auth.AwsCredentialsProvider.new_static(
            secret(source.access_key_id),
            secret(source.secret_access_key),
            secret(source.session_token) if source.session_token else None,
        )
        signed = partial(sign, region=source.region, credentials=credentials)
        self._server = Server(tls_context(self._url, source.tls), [("Accept", "*/*")], sign=signed)

    def pages(self, binding: Binding, reading: Reading) -> Generator[Page, None, None]:
        source, bucket = self._source, _Bucket(Session(self._server, reading), self._url)
        wanted = fill(source.key or source.prefix or "", binding)
        if source.key:
            yield _object(bucket, wanted)
        else:
            yield from _listing(bucket, wanted, source.max_pages)

    def close(self) -> None:
        self._server.pool.close()


def bucket_url(source: S3Source) -> str:
    if source.endpoint:
        return f"{source.endpoint.rstrip('/')}/{source.bucket}"
    host = f"s3.{source.region}.amazonaws.com"
    # Amazon's certificate does not cover a bucket with a dot as a host name.
    dotted = "." in source.bucket
    return f"https://{host}/{source.bucket}" if dotted else f"https://{source.bucket}.{host}"


def sign(request: httpx.Request, region: str, credentials: auth.AwsCredentialsProvider) -> None:
    """Signature Version 4."""
    signed = [(n, v) for n, v in request.headers.items() if n == "host" or n.startswith("x-amz-")]
    settings = auth.AwsSigningConfig(
        credentials_provider=credentials,
        region=region,
        service="s3",
        use_double_uri_encode=False,
        should_normalize_uri_path=False,
        signed_body_value=hashlib.sha256(request.content).hexdigest(),
        signed_body_header_type=auth.AwsSignedBodyHeaderType.X_AMZ_CONTENT_SHA_256,
    )
    unsigned = HttpRequest(request.method, request.url.raw_path.decode(), HttpHeaders(signed))
    request.headers.update(list(auth.aws_sign_request(unsigned, settings).result().headers))


class _PlainXml(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> NoReturn:
        # Its entities could make a small listing a hundred times larger.
        raise ElementTree.ParseError


class _Bucket:
    def __init__(self, session: Session, url: str) -> None:
        self._session = session
        self._url = url

    def heads(self, keys: list[str]) -> list[JsonValue]:
        records, units = [], 0
        for key in keys:
            records.append(self.head(key))
            units += weight(records[-1])
            require_within(MAX_PAGE_WEIGHT, units, "a page has")
            self._session.memory.hold(units)
        return records

    def head(self, key: str) -> JsonValue:
        """The object's record, or None after a 404."""
        if has_dot_segment(key):
            raise ReadError("the key has a . or .. segment, which would name another object")
        checksums = {"x-amz-checksum-mode": "ENABLED"}
        response, _ = self._send("HEAD", f"/{quote(key)}", checksums, {403, 404})
        if response.status_code == httpx.codes.FORBIDDEN:
            raise ReadError(
                "the server answered with status 403: the access key needs s3:GetObject and "
                "s3:ListBucket, and kms:Decrypt for an object that is encrypted with SSE-KMS"
            )
        if response.headers.get("x-amz-delete-marker") == "true":
            raise ReadError("the object was deleted, so it may once have been there")
        if response.headers.get("x-amz-missing-meta", "0") != "0":
            raise ReadError("the server left out some of an object's metadata")
        return _record(key, response.headers) if response.is_success else None

    def keys(self, prefix: str, limit: int, token: str | None) -> tuple[list[str], str | None]:
        """One page of keys, and the token for the next."""
        query = {"list-type": 2, "max-keys": limit, "prefix": prefix}
        query |= {"continuation-token": token} if token else {}
        _, data = self._send("GET", f"?{urlencode(query, quote_via=quote)}", {}, ())
        if len(data) > _MAX_LISTING_BYTES:
            raise ReadError(f"the listing is larger than {_MAX_LISTING_BYTES >> 20} MiB")
        self._session.memory.hold(len(data) // _XML_BYTES_PER_UNIT)
        try:
            listing = ElementTree.fromstring(data, ElementTree.XMLParser(target=_PlainXml()))
        except ElementTree.ParseError:
            raise ReadError("the listing is not valid XML") from None
        token = listing.findtext("{*}NextContinuationToken")
        is_last = listing.findtext("{*}IsTruncated") == "false"
        if not listing.tag.endswith("ListBucketResult") or not (is_last or token):
            raise ReadError("the reply is not a whole listing of the bucket")
        keys = [key.text or "" for key in listing.iterfind("{*}Contents/{*}Key")]
        return keys, None if is_last else token

    def _send(
        self, method: str, target: str, headers: dict[str, str], absent: Container[int]
    ) -> tuple[httpx.Response, bytes]:
        return self._session.exchange(method, self._url + target, absent, headers=headers)


def _object(bucket: _Bucket, key: str) -> Page:
    if record := bucket.head(key):
        return Page([record])
    # A 404 with no body may mean a missing bucket, or a server that is not S3 at all.
    if key in bucket.keys(key, 1, None)[0]:
        raise ReadError("the object appeared while it was read")
    return Page([])


def _listing(bucket: _Bucket, prefix: str, max_pages: int) -> Iterator[Page]:
    token = None
    for _ in page_numbers(max_pages):
        keys, token = bucket.keys(prefix, PAGE_SIZE, token)
        records = bucket.heads(keys)
        if None in records:
            raise ReadError("an object was listed, and then could not be found")
        yield Page(records)
        if token is None:
            return


def _record(key: str, headers: httpx.Headers) -> JsonValue:
    def under(prefix: str) -> dict[str, str]:
        return {n.removeprefix(prefix): v for n, v in headers.items() if n.startswith(prefix)}

    return {
        "key": key,
        "size": int(headers["content-length"]),
        "etag": headers.get("etag", "").strip('"'),
        "contentType": headers.get("content-type"),
        "versionId": headers.get("x-amz-version-id"),
        "metadata": {name: _decoded(text) for name, text in under("x-amz-meta-").items()},
        "checksums": {**under("x-amz-checksum-")},
    }


def _decoded(value: str) -> str:
    """Amazon gives a value that is not ASCII as RFC 2047 words."""
    if not value.startswith("=?"):
        return value
    try:
        text = str(make_header(decode_header(value)))
    except (HeaderParseError, LookupError, UnicodeError):
        raise ReadError("an object's metadata is encoded, and cannot be decoded") from None
    # Amazon takes each byte of a value that was sent as UTF-8 for one character.
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text
