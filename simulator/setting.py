"""What a seed picks before its first move: backends, kinds of work, faults, rules and a quota."""

from simulator.engines.messages import LOCAL_FAULTS
from simulator.network import REMOTE_FAULTS
from simulator.places.bucket import Bucket
from simulator.places.database import Postgres
from simulator.places.mail import Mail

_MAIN_BACKENDS = {"files": 35, "sql": 26, "http": 24, "git": 15}
"""Most of a schedule's work goes to one backend, so that its moves meet. These are the weights."""
_OTHER_BACKENDS = {"files": 0.25, "sql": 0.2, "http": 0.2, "git": 0.02}
_MORE_KINDS = {
    "files": {"names": 0.45, "parts": 0.35, "annex": 0.25},
    "git": {"branches": 0.75},
    "sql": {"schema": 0.55},
}
"""By backend, the odds of the kinds of work that come besides its plain one."""
_HOLD_DELETES = '[[policy]]\ntool = "delete_path"\nthen = "approve"\n'
_DELAY_CHARGES = '[[policy]]\ntool = "shop_charge"\nthen = "allow"\ndelay = "1m"\n'


class Setting:
    def __init__(self, random, servers):
        def chance(odds):
            return random.random() < odds

        main = random.choices([*_MAIN_BACKENDS], [*_MAIN_BACKENDS.values()])[0]
        server = random.choice(servers) if servers else None
        self.is_ledger_on_postgres = "postgres" in servers and chance(0.4)
        if server == "postgres":
            main = main if self.is_ledger_on_postgres else "sql"
        elif server:
            main = server
        others = [name for name, odds in _OTHER_BACKENDS.items() if chance(odds)]
        self.backends = [*dict.fromkeys((main, *others))]
        self.is_shop_on_postgres = server == "postgres" and "sql" in self.backends
        self.kinds = []
        if "git" in self.backends and "files" not in self.backends:
            self.backends.append("files")
        for backend in self.backends:
            more = [kind for kind, odds in _MORE_KINDS.get(backend, {}).items() if chance(odds)]
            self.kinds += [backend, *more] * (2 if backend == main else 1)
        self.faults = self._some_faults(random)
        # Without ETags, nothing can stop a late request from overwriting a later edit.
        self.has_etags = chance(0.5) or "late request" in self.faults
        self.has_versions, self.has_trigger = chance(0.5), chance(0.4)
        self.has_commands = "files" in self.backends and chance(0.33)
        self.has_two_processes = chance(0.3)
        self.is_an_upgrade = chance(0.12) and server != "s3"
        self.is_oldest_first = chance(0.5)
        self.rules = [rule for rule in (_HOLD_DELETES, _DELAY_CHARGES) if chance(0.2)]
        self.holds_deletes = _HOLD_DELETES in self.rules
        quota, guaranteed = random.randint(1500, 6000), random.choice(("0s", "0s", "1m"))
        retention = f'[retention]\nquota = "{quota}B"\nguaranteed = "{guaranteed}"\n'
        self.retention = retention * chance(0.2)

    def _some_faults(self, random):
        """Each schedule has only some, so that a rare pair meets often in those that have both."""
        faults = [*LOCAL_FAULTS * 2, "crash"]
        faults += REMOTE_FAULTS if "http" in self.backends else ()
        own = [*Mail.FAULTS] if "mail" in self.backends else []
        own += Bucket.FAULTS if "s3" in self.backends else ()
        own += Postgres.FAULTS if self.is_shop_on_postgres else ()
        chosen = random.sample(faults, random.randint(0, 5)) + random.sample(own, min(len(own), 2))
        if "upstream" in self.backends:
            # An upstream that started meanwhile would inherit the limit, and keep it.
            chosen = [each for each in chosen if each != "full disk"]
        if self.is_shop_on_postgres and "schema" in self.kinds:
            # A paused migration keeps everyone from reading its table, and so the model too.
            chosen = [each for each in chosen if each != "other process"]
        return chosen

    def __str__(self):
        return ", ".join(f"{name} = {value!r}" for name, value in vars(self).items() if value)
