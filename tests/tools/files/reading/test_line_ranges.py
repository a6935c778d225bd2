"""Reading from `start_line` to `end_line`."""

import pytest

LINES = [f"{number:015}" for number in range(1, 6001)]
"""With its line feed a line has 16 characters, so that some end where a chunk of the file does."""


def read(rig, **part):
    pages = [rig.call("read_text_file", path="a", **part)]
    while offset := pages[-1].get("next_offset"):
        pages.append(rig.call("read_text_file", path="a", **part, offset=offset))
    return "".join(page["content"] for page in pages)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_just_those_lines_are_read(rig, encoding):
    rig.put("a", "".join(f"{line}\n" for line in LINES).encode(encoding))
    for first, last in ((2, 2), (2048, 2049), (2049, 2049), (10, 5000), (6000, 9999)):
        assert read(rig, start_line=first, end_line=last) == "\n".join(LINES[first - 1 : last])
    assert read(rig, start_line=6000) == f"{LINES[-1]}\n"
    assert read(rig, end_line=2, start_line=0, tail=0) == read(rig, head=2)


@pytest.mark.parametrize(
    ("text", "part", "told"),
    [
        ("a\nb\n", {"start_line": 3}, "the file has 2 lines"),
        ("a\nb", {"start_line": 3}, "the file has 2 lines"),
        ("a\nb", {"start_line": 2, "end_line": 1}, "is before start_line"),
        ("a\nb", {"start_line": 2, "head": 1}, "Give head, or tail, or start_line"),
    ],
)
def test_a_range_that_means_nothing_is_refused(rig, text, part, told):
    rig.put("a", text)
    assert told in rig.refused("read_text_file", path="a", **part).text


def test_a_save_since_the_lines_were_read_is_not_overwritten(rig):
    rig.put("a", "a\nb\n")
    read(rig, start_line=2)
    rig.put("a", "a\nb\nmine\n")
    assert rig.refused("write_file", path="a", content="a\nc\n").code == "stale"


TEXT = "".join(f"Item {number} costs {number * 7} euros\n" for number in range(1, 201))
PARTS = [{"head": 20}, {"tail": 20}, {"start_line": 90, "end_line": 110}, {"start_line": 180}]


@pytest.mark.parametrize("part", PARTS)
def test_reading_some_lines_again_does_not_let_a_write_discard_a_save(rig, part):
    rig.put("a", TEXT)
    read(rig)
    rig.put("a", saved := TEXT.replace("Item 50 ", "Mine "))
    read(rig, **part)
    rig.refused("write_file", path="a", content=f"{TEXT}more\n")
    assert rig.text("a") == saved


@pytest.mark.parametrize("part", PARTS)
def test_some_lines_are_not_written_back_as_the_whole_file(rig, part):
    rig.put("a", TEXT)
    changed = read(rig, **part).replace("euros", "pounds", 1)
    assert "only part of" in rig.refused("write_file", path="a", content=changed).text
    rig.write("a", "Something else altogether\n")


@pytest.mark.parametrize(
    "parts",
    [
        [{"head": 200}],
        [{"tail": 500}],
        [{"end_line": 80}, {"start_line": 81, "end_line": 150}, {"start_line": 140}],
        [{}, {"head": 1}],
    ],
)
def test_lines_that_make_up_the_whole_file_count_as_reading_it(rig, parts):
    rig.put("a", TEXT)
    for part in parts:
        read(rig, **part)
    rig.write("a", TEXT[:1000])
