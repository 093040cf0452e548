"""Fetches media from URLs, under --allow-remote."""

import time

from vllint.core.findings import Failure
from vllint.core.version import __version__

TIMEOUT = 10.0  # seconds of silence
DEADLINE = 60.0  # seconds for one file
MAX_BYTES = 256 * 2**20


def fetch(url: str) -> bytes | Failure:
    """Download a file. Only a server's "no such file" is the data's fault; other failures leave it not checked."""
    import http.client
    import urllib.error
    import urllib.parse
    import urllib.request as request

    if not url.lower().startswith(("http://", "https://")):
        return Failure("skipped", "only http and https URLs are fetched")
    # Built by hand, so that a redirect can't lead to ftp: or file:.
    opener = request.OpenerDirector()
    for handler in (
        request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.HTTPRedirectHandler,
        request.HTTPDefaultErrorHandler, request.HTTPErrorProcessor, request.UnknownHandler,
    ):  # fmt: skip
        opener.add_handler(handler())
    opener.addheaders = [("User-Agent", f"vllint/{__version__}")]
    too_large = Failure("skipped", f"a URL holds more than {MAX_BYTES // 2**20} MB")
    data, deadline = bytearray(), time.monotonic() + DEADLINE
    try:
        with opener.open(urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]"), timeout=TIMEOUT) as response:
            if (response.length or 0) > MAX_BYTES:
                return too_large
            while piece := response.read1(2**20):
                data += piece
                if len(data) > MAX_BYTES:
                    return too_large
                if time.monotonic() > deadline:
                    raise TimeoutError
            if response.length:
                raise ConnectionError
    except urllib.error.HTTPError as error:
        if error.code in (404, 410):
            return Failure("missing", f"does not exist: the server answers {error.code}")
        return Failure("skipped", f"a URL was answered with status {error.code}")
    except (OSError, ValueError, http.client.HTTPException):
        return Failure("skipped", "a URL could not be fetched, or timed out")
    return bytes(data)
