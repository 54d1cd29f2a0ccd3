"""The readiness probe of a start, as a command for a container that no file can be added to."""

from imgbuild.testing.runner import TestCommand

_ASK = """import http.client, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
connection = http.client.HTTPConnection("localhost", url.port or 80, timeout=5)
try:
    connection.request("GET", (url.path or "/") + ("?" + url.query if url.query else ""))
    status = connection.getresponse().status
except (OSError, http.client.HTTPException):
    sys.exit("no server answers")
sys.exit(0 if 200 <= status < 400 else "the server answers with HTTP %d" % status)"""


def make_probe_command(start: TestCommand, python: str | None) -> tuple[str, ...]:
    """Return the probe's command. There is none for an address in an image with no Python."""
    if not start.probe_url:
        return start.probe
    return (python, "-I", "-S", "-c", _ASK, start.probe_url) if python else ()
