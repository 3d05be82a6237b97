"""Real centres in one process: each has its own key and policy, and keeps its nonce in memory."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from faults import study

from feal.config.policy import Policy
from feal.engines import checks
from feal.federation.keys import Keys
from feal.progress import silent
from feal.server import serve
from feal.site import simulated_sites
from feal.storage.folders import RunFolder


class Centres:
    """`policies` has the keys of each centre's node.toml by its name, or of all under `all`."""

    def __init__(self, experiment, out, roster=None, **policies):
        self.experiment, self.out, self.policies = RunFolder(out).as_resumed(experiment), out, policies
        self.sites = checks.ready_sites(self.experiment, out, silent)
        self.private = {name: X25519PrivateKey.generate() for name in roster or self.sites}
        self.sites = {name: self.joined(self.sites[name]) for name in self.private}
        self.heard = []

    def keys(self, name):
        roster = {other: key.public_key().public_bytes_raw() for other, key in self.private.items()}
        return Keys(name, self.private[name], roster)

    def joined(self, site):
        site.policy = Policy(**self.policies.get("all", {}) | self.policies.get(site.name, {}))
        site.join(self.keys(site.name), "the study")
        return site

    def restart(self, name):
        self.sites[name] = self.joined(simulated_sites(self.experiment, self.out)[name])

    def run(self, meddle=study.faithfully, progress=silent, until=None):
        def listen(name, site, request):
            reply = meddle(name, site, request)
            self.sites[name].flush()
            self.heard.append((name, request, reply))
            return reply

        serve(self.experiment, self.out, study.Meddling(self.sites, listen), progress, until, real=True)
        return study.outcome(self.out)

    def replies(self, kind):
        return [reply for _, _, reply in self.heard if isinstance(reply, kind)]
