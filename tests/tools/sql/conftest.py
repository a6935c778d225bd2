import pytest

from tests.support.databases import Postgres, Sqlite


@pytest.fixture(scope="session")
def server(postgres_server):
    return postgres_server


@pytest.fixture
def lite(rig):
    return Sqlite(rig.folder / "shop.db").attach(rig)


@pytest.fixture
def pg(rig, server):
    with server.database() as name:
        yield Postgres(server, name).attach(rig)
        rig.restart()


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)
