"""On the in-process engine, sites are objects."""

from collections.abc import Mapping

from feal.federation.messages import Message
from feal.progress import Progress
from feal.site import Site


class InProcess:
    """A transport that calls the sites in turn."""

    def __init__(self, sites: Mapping[str, Site], progress: Progress) -> None:
        self._sites = sites
        for site in sites.values():
            site.acquisition.progress = progress

    def sites(self) -> list[str]:
        return list(self._sites)

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        return {name: self._sites[name].handle(request) for name, request in requests.items()}

    def flush(self) -> None:
        for site in self._sites.values():
            site.flush()
