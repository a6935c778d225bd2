"""Saved copies are compressed, and a new version is a difference. Damage is always noticed."""

import random
from contextlib import ExitStack, contextmanager, suppress

import pytest

from counterfoil.ledger import packing
from tests.harness.rig import ToolError
from tests.tools.files.scenes import seeds

pytestmark = pytest.mark.on_sqlite


def prose(lines):
    chance = random.Random(1)
    return "".join(f"line {n} {chance.getrandbits(128):x}\n" for n in range(lines))


def copies(rig):
    return sorted((rig.state / "payloads").iterdir(), key=lambda path: path.stat().st_size)


def edited(rig, times):
    rig.put("big.txt", original := prose(25_000))
    for n in range(times):
        rig.edit("big.txt", f"line {n * 700} ", f"row {n * 700} ")
    return original


def test_many_edits_of_a_large_file_take_little_more_room_than_one_version(rig):
    original = edited(rig, 20)
    assert sum(path.stat().st_size for path in copies(rig)) < 0.7 * len(original)
    assert rig.cli_json("status")["payload_bytes"] < 1.2 * len(original)
    assert rig.roll_back("last")["status"] == "recovered" and rig.text("big.txt") == original


@pytest.mark.parametrize("which", [0, -1], ids=["the older difference", "the base"])
@pytest.mark.parametrize("where", [9, 45, 90, -3])
def test_a_damaged_piece_is_found_and_restores_nothing(rig, which, where):
    last = edited(rig, 2) and rig.call("list_effects")["effects"][0]["effect"]
    now, piece = rig.text("big.txt"), copies(rig)[which]
    data = bytearray(piece.read_bytes())
    data[where] ^= 0x55
    piece.write_bytes(data)
    assert "saved copy" in rig.cli("verify", exits=1).output
    assert "cannot be restored" in rig.cli("rollback", last, "--yes", exits=3).output
    assert rig.text("big.txt") == now


def test_a_base_lasts_as_long_as_its_differences_and_no_longer(rig):
    rig.configure('[retention]\nwindow = "2h"\nguaranteed = "1h"')
    edited(rig, 1)
    rig.let_pass(3600)
    between, last = rig.text("big.txt"), rig.edit("big.txt", "line 9 ", "row 9 ")["effect"]
    rig.let_pass(3700)
    rig.portal.call(rig.api.maintenance.prune)
    assert len(copies(rig)) == 3
    assert rig.roll_back(last)["status"] == "recovered" and rig.text("big.txt") == between
    rig.let_pass(7300)
    rig.portal.call(rig.api.maintenance.prune)
    assert copies(rig) == []


def test_an_export_brings_differences_and_their_bases(rig, tmp_path):
    original = edited(rig, 3)
    rig.cli("export", tmp_path / "all.jsonl")
    rig.restart()
    rig.state = tmp_path / "elsewhere"
    rig.cli("import", tmp_path / "all.jsonl")
    rig.cli("rollback", "last", "--yes")
    assert rig.text("big.txt") == original


def test_a_file_too_large_for_memory_is_compressed_as_it_is_read(rig, monkeypatch):
    monkeypatch.setattr(packing, "MAX_DIFFERENCE_BYTES", 200_000)
    rig.put("big.txt", original := prose(60_000))
    rig.call("delete_path", path="big.txt")
    assert copies(rig)[-1].stat().st_size < 0.7 * len(original)
    assert rig.roll_back("last")["status"] == "recovered" and rig.text("big.txt") == original


def test_a_version_that_is_saved_again_after_its_own_difference_stays_readable(rig):
    first = "".join(f"line {number * 7919 % 100_003}\n" for number in range(20_000))
    rig.put("d/a", first), rig.put("d/b", f"{first}more\n")
    rig.call("delete_path", path="d", recursive=True)
    for command in ("undo", "redo", "verify", "undo"):
        rig.cli(command, *["--yes"] * (command != "verify"))
    assert (rig.text("d/a"), rig.text("d/b")) == (first, f"{first}more\n")


@contextmanager
def exporting(rig):
    """No large copy is deleted meanwhile, as during an export."""
    with rig.portal.wrap_async_context_manager(rig.engine.ledger.saving()) as work:
        work.hold_everything()
        yield


def prune(rig, after_seconds):
    rig.let_pass(after_seconds)
    rig.portal.call(rig.api.maintenance.prune)


def test_a_pruned_difference_that_is_saved_again_before_the_sweep_outlives_its_base(rig):
    rig.configure('[retention]\nwindow = "2h"\nguaranteed = "1h"')
    edited(rig, 1)
    latest = rig.text("big.txt")
    with exporting(rig):
        prune(rig, 7300)
        rig.call("delete_path", path="big.txt")
    prune(rig, 0)
    assert rig.roll_back("last")["status"] == "recovered" and rig.text("big.txt") == latest


def test_a_copy_that_an_export_may_be_reading_does_not_become_a_difference(rig):
    rig.configure('[retention]\nwindow = "2h"\nguaranteed = "1h"')
    original = edited(rig, 1)
    whole = copies(rig)[-1].read_bytes()
    with exporting(rig):
        prune(rig, 7300)
        rig.put("big.txt", f"{original}mine\n")
        rig.write("big.txt", original)
        assert whole in [path.read_bytes() for path in copies(rig)]


@pytest.mark.parametrize("seed", seeds(2))
def test_similar_large_files_stay_intact_whatever_is_undone_forgotten_or_pruned(rig, seed):
    rig.configure('[retention]\nwindow = "2h"\nguaranteed = "1h"')
    chance, start, names = random.Random(seed), prose(1800), ["d/a", "d/b", "c"]
    rig.write("c", start)
    with ExitStack() as export:
        for _ in range(30):
            name, text = chance.choice(names), start + "more\n" * chance.randrange(5)
            effects = [each["effect"] for each in rig.call("list_effects")["effects"]]
            with suppress(ToolError):
                match chance.randrange(12):
                    case 0:
                        rig.put(name, text)
                    case 1 | 2 | 3:
                        rig.write(name, text)
                    case 4:
                        rig.call("delete_path", path=name.partition("/")[0], recursive=True)
                    case 5 | 6 if effects:
                        rig.roll_back(chance.choice(effects[:3]), partial=True)
                    case 7:
                        subject = chance.choice([str(rig.root / name), *effects[:1]])
                        found = rig.portal.call(rig.api.saved_contents.preview_forget, subject, "")
                        rig.portal.call(rig.api.saved_contents.forget, found.subject, found.basis)
                    case 8 | 9:
                        prune(rig, chance.choice([3000, 7300]))
                    case 10 if chance.random() < 0.6:
                        export.enter_context(exporting(rig))
                    case _:
                        export.close()
            rig.cli("verify")
    prune(rig, 0)
    rig.cli("verify"), rig.cli("export", rig.folder / "all")
    rig.cli("--state", rig.folder / "elsewhere", "import", rig.folder / "all")
    # An open plan keeps its run's copies for a day.
    for _ in range(13):
        prune(rig, 7300)
    assert not list(rig.state.glob("payloads/*"))
