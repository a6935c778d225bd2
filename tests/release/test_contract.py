from tests.release import contract


def test_no_released_name_has_gone_and_every_new_one_is_recorded(rig):
    today, released = contract.public_names(rig), contract.released_names()
    assert sorted(released - today) == [], "Programs written against a release rely on these."
    assert sorted(today - released) == [], "To keep them for ever: python -m tests.release.record"
