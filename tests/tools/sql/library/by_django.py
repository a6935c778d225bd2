"""Prints as JSON the SQL of each version's migration, from `makemigrations` and `sqlmigrate`.

Run it in an empty folder, with the URL of an empty database.
"""

import io
import json
import sys
from importlib import invalidate_caches
from pathlib import Path
from urllib.parse import urlsplit

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import models
from django.db.migrations.questioner import NonInteractiveMigrationQuestioner


def define(version):
    author = {"name": models.CharField(max_length=40 if version < 3 else 80)}
    if version < 4:
        author["bio"] = models.TextField(null=True)
    if version >= 2:
        author["active"] = models.BooleanField(default=True)
    book = {
        "author": models.ForeignKey("Author", models.CASCADE),
        "title" if version < 3 else "heading": models.CharField(max_length=80),
        "pages": models.IntegerField(null=True) if version < 2 else models.IntegerField(default=0),
        "price": models.DecimalField(max_digits=6, decimal_places=2, null=True),
    }
    tables = {"Author": (author, {}), "Book": (book, {})}
    if version >= 2:
        book["shelves"] = models.ManyToManyField("Shelf")
        tables["Shelf"] = {"label": models.SlugField(unique=True)}, {}
        positive = models.CheckConstraint(condition=models.Q(pages__gte=0), name="some_pages")
        by_price = models.Index(fields=["price"], name="by_price")
        tables["Book"][1].update(constraints=[positive], indexes=[by_price] * (version < 4))
    if version < 4:
        tables["Notice"] = {"text": models.TextField()}, {}
    apps.all_models["library"].clear()
    key = models.AutoField if version < 3 else models.BigAutoField
    for name, (fields, options) in tables.items():
        meta = type("Meta", (), {"app_label": "library", **options})
        more = {"id": key(primary_key=True), "Meta": meta, "__module__": "library"}
        type(name, (models.Model,), fields | more)


def main(url):
    parts = urlsplit(url)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": parts.path[1:]}
    if parts.scheme == "postgresql":
        database |= {"ENGINE": "django.db.backends.postgresql", "HOST": parts.hostname}
        database |= {"PORT": parts.port, "USER": parts.username, "PASSWORD": parts.password}
    Path("library/migrations").mkdir(parents=True)
    for folder in ("library", "library/migrations"):
        Path(folder, "__init__.py").touch()
    sys.path.insert(0, ".")
    settings.configure(INSTALLED_APPS=["library"], DATABASES={"default": database})
    django.setup()
    NonInteractiveMigrationQuestioner.ask_rename = lambda *_: True
    scripts = []
    for version in (1, 2, 3, 4):
        define(version)
        call_command("makemigrations", "library", name="step", interactive=False, verbosity=0)
        invalidate_caches()
        call_command("sqlmigrate", "library", f"000{version}", stdout=(script := io.StringIO()))
        call_command("migrate", verbosity=0)
        scripts.append(script.getvalue())
    print(json.dumps(scripts))


if __name__ == "__main__":
    main(sys.argv[1])
