"""An edit that matches nothing says what is nearly there."""

import pytest

FILLER = "".join(f"value_{number} = compute({number})\n" for number in range(300))


def refusal(rig, text, old):
    rig.put("a", text)
    error = rig.refused("edit_file", path="a", edits=[{"oldText": old, "newText": "x"}])
    assert error.code == "not_found" and rig.text("a") == text
    return error.text


@pytest.mark.parametrize(
    ("has", "old", "told"),
    [
        (
            "\u201cHello\u201d",
            '"Hello"',
            "'\u201c' (U+201C LEFT DOUBLE QUOTATION MARK) where oldText has '\"'",
        ),
        ("It\u2019s late", "It's late", "(U+2019 RIGHT SINGLE QUOTATION MARK)"),
        (
            "at 9\u202fAM",
            "at 9 AM",
            r"'\u202f' (U+202F NARROW NO-BREAK SPACE) where oldText has ' '",
        ),
        ("pages 1\u20132", "pages 1-2", "(U+2013 EN DASH)"),
        ("zero\u200bwidth", "zerowidth", "U+200B ZERO WIDTH SPACE"),
        ("limit  = 30", "limit = 30", "'  ' where oldText has ' '"),
        ("retry(timeout=30)", "retry(timeout=60)", "'30' where oldText has '60'"),
        ("say('hi there')", 'say("hi there")', "\"'\" where oldText has '\"'"),
        ("\u4f60\u597d\uff0c\u4e16\u754c", "\u4f60\u597d,\u4e16\u754c", "(U+FF0C FULLWIDTH COMMA)"),
        (
            "if ready:  # why\n\tstart()",
            "if ready:\n    start()",
            "'  # why' where oldText has nothing",
        ),
    ],
)
def test_the_nearest_lines_are_shown_with_the_difference(rig, has, old, told):
    error = refusal(rig, f"{FILLER}{has}\n{FILLER}", old)
    assert f"starts on line 301:\n{has}\nLine 301 has " in error and told in error


def test_one_wrong_word_in_a_long_quote_is_found(rig):
    error = refusal(
        rig, FILLER.replace("\n", "\r\n"), FILLER.replace("compute(250)", "compute(25)")
    )
    assert "Line 251 has '250' where oldText has '25'.\nNothing" in error


def test_nothing_is_offered_when_nothing_is_near(rig):
    assert "nearest" not in refusal(rig, FILLER, "a wholly different value")
    assert "nearest" not in refusal(rig, "", "a")


def test_a_huge_line_is_not_quoted_whole(rig):
    error = refusal(rig, "a=1;" * 100_000 + "go(\u2018x\u2019);" + "b=2;" * 100_000, "go('x');")
    assert "U+2018" in error and len(error) < 1500
