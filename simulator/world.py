"""All the places of one schedule, and the configuration that names them."""

from contextlib import ExitStack, closing

from simulator import claims
from simulator.cells import Cells
from simulator.places import bucket, database, files, mail, memory, provider, repository, statements

_MODULES = {
    "files": files,
    "git": repository,
    "sql": statements,
    "http": provider,
    "mail": mail,
    "upstream": memory,
    "s3": bucket,
}
KINDS = {name: kind for module in _MODULES.values() for name, kind in module.KINDS.items()}
PLACE_OF = {kind: place for place, module in _MODULES.items() for kind in module.KINDS}


class World(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.root, self.annex = folder / "project", folder / "annex"
        # Inside the root, where an agent would reach them if nothing protected them.
        self.config = self.root / "settings/config.toml"
        self.state = self.root / "settings/state"
        self.configs = {"agent": self.config, "neighbour": folder / "annex.toml"}
        self.ahead_seconds = 0
        """How far the engine's clock is ahead of the machine's."""
        self.places = {}
        self.config.parent.mkdir(parents=True)

    def build(self, setting, services, respond):
        folder, with_side = self.root.parent, "branches" in setting.kinds
        makers = {
            "files": lambda: files.Files(self, setting.kinds),
            "git": lambda: repository.Repository(
                self.places["files"], services.environment, with_side=with_side
            ),
            "sql": lambda: (
                database.Postgres(services.postgres)
                if setting.is_shop_on_postgres
                else database.Sqlite(folder)
            ),
            "http": lambda: provider.Provider(respond),
            "mail": lambda: mail.Mail(services.portal, folder),
            "upstream": lambda: memory.Memory(folder),
            "s3": lambda: bucket.Bucket(services.buckets.result()[setting.has_versions]),
        }
        for name in filter({"files", *setting.backends}.__contains__, makers):
            self.places[name] = self.enter_context(closing(makers[name]()))
        if setting.has_trigger and (db := self.places.get("sql")):
            db.attempt(database.SQL[db.engine]["create"])
        if service := self.places.get("http"):
            service.has_etags = setting.has_etags
        if setting.is_ledger_on_postgres:
            self.ledger = self.enter_context(claims.on_postgres(services.postgres))
        else:
            self.ledger = claims.on_sqlite(self.state)

    def configure(self, rules, retention=""):
        shared = retention + self.ledger.section
        sections = (place.section for place in self.places.values())
        self.config.write_text("\n".join((*rules, shared, *sections)))
        self.configs["neighbour"].write_text(f"{shared}\n[files]\nroots = ['{self.annex}']")

    def cells(self):
        found = Cells({("protected", "config"): self.config.read_text()})
        for place in self.places.values():
            found.update(place.cells())
        if "git" in self.places:
            found.merged = self.places["git"].merger()
        return found
