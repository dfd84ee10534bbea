"""Sends one webhook: a Post as JSON on stdin, and on stdout why it failed, if it did.

It is a program of its own to get the proxies and certificates of the user's login, and to be killable.
"""

import http.client
import json
import sys
import urllib.error
import urllib.request

from orca_machine.certificates import tls

# The only 4xx statuses that are worth a retry.
_TRANSIENT = (408, 425, 429)
_QUOTED_BYTES = 200


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, which loses the alert and looks like success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def main() -> None:
    post = json.load(sys.stdin)
    request = urllib.request.Request(post["url"], post["body"].encode(), post["headers"], method="POST")
    try:
        opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=tls()))
        opener.open(request).close()
    except urllib.error.HTTPError as error:
        wait = error.headers.get("Retry-After", "")
        failure = {
            "reason": f"the server answered {error.code} {error.reason[:_QUOTED_BYTES]}",
            "final": error.code < 500 and error.code not in _TRANSIENT,
            "wait": int(wait[:9]) if wait.isdecimal() else 0,
        }
        print(json.dumps(failure))
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = str(getattr(error, "reason", error))[:_QUOTED_BYTES]
        print(json.dumps({"reason": f"the server gave no answer: {cause}"}))
