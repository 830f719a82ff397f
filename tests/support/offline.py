"""Keep the tests' own process from every host but this machine."""

import sys
from contextlib import suppress

from streamsig.gateway.upstreams import is_loopback


def check_host(host):
    name = host.decode() if isinstance(host, bytes) else host
    if name and name not in ("0.0.0.0", "::") and not is_loopback(name):
        raise PermissionError(f"the tests may reach only loopback, and not {name}")


def audit(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        check_host(arguments[0])
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        check_host(arguments[1][0])


def refuse_other_hosts():
    sys.addaudithook(audit)
    with suppress(ImportError):
        import uvloop

        # uvloop looks names up and connects in C, where Python raises no audit event.
        look_up, connect = uvloop.Loop.getaddrinfo, uvloop.Loop.create_connection

        def checked_look_up(loop, host, *rest, **options):
            check_host(host)
            return look_up(loop, host, *rest, **options)

        def checked_connect(loop, factory, host=None, *rest, **options):
            check_host(host)
            return connect(loop, factory, host, *rest, **options)

        uvloop.Loop.getaddrinfo, uvloop.Loop.create_connection = checked_look_up, checked_connect
