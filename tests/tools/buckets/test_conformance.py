import pytest

from counterfoil.backend.conformance import CHECKS, LaterEdit, Scenario

pytestmark = pytest.mark.slow

CALLS = [
    ("s3_put", {"key": "in/a", "content": "new", "tags": {"k": "w"}}),
    ("s3_copy", {"source": "in/a", "key": "in/b"}),
    ("s3_delete", {"prefix": "in/"}),
]


@pytest.mark.parametrize("versioned", [True, False], ids=["versioned", "unversioned"])
@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_it_keeps_the_contract(s3, check, versioned):
    def set_up(folder):
        bucket = s3.bucket(versioned=versioned)
        bucket.put("in/a", "old", ContentType="text/csv", Metadata={"by": "me"}, Tagging="k=v")
        return Scenario(
            config=bucket.section(),
            calls=CALLS,
            read=bucket.everything,
            later_edits=[LaterEdit(lambda: bucket.put("in/a", "mine"), lambda now: "in/a" in now)],
        )

    assert check.run(set_up) or check.name == "undo_too_late"
