"""Repair of proxy settings that HTTP libraries refuse."""

from collections.abc import MutableMapping


def repair_no_proxy(environment: MutableMapping[str, str]) -> None:
    """Drop IPv6 ranges from NO_PROXY, and the brackets from IPv6 addresses.

    Container runtimes write both, and httpx then builds no client at all. It matches no kind of range in any case.
    """
    for name in environment.keys() & {"NO_PROXY", "no_proxy"}:
        hosts = (host.strip() for host in environment[name].split(","))
        usable = (host for host in hosts if not (host.count(":") > 1 and "/" in host))
        environment[name] = ",".join(host[1:].partition("]")[0] if host.startswith("[") else host for host in usable)
