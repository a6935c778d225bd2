"""Steps prepared on top of each other agree with really doing them one by one."""

import hashlib
import io
import shutil
from pathlib import Path
from random import Random

import anyio
import pytest

from counterfoil.registry.contract import Call, Verdict
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.tools.files.backend import Files
from tests.harness.trees import snapshot
from tests.tools.files.scenes import paths_under, plant, random_call, seeds, twins


class Blobs(dict):
    def put(self, data):
        self[digest := hashlib.sha256(data).hexdigest()] = data
        return digest

    def put_file(self, path):
        return self.put(Path(path).read_bytes())

    def open(self, digest):
        return io.BytesIO(self[digest])


def files_at(root):
    return Files(Workspace(root.parent / "lock", [str(root)]))


async def answers(reader, reads):
    found = []
    for call in reads:
        try:
            found.append((await reader.read(call)).value)
        except Failure as failure:
            found.append(failure.code)
    return found


def reads_of(root):
    reads = [
        Call("directory_tree", {"path": "."}),
        Call("search_files", {"path": ".", "pattern": "**"}),
        Call("search_text", {"pattern": ".", "regex": True}),
    ]
    for path in paths_under(root):
        tools = ("list_directory", "read_text_file", "read_media_file")
        reads += [Call(tool, {"path": str(path)}) for tool in tools]
    return reads


def judged(step):
    if isinstance(step, Failure):
        return step.code
    return step.summary, step.result, step.already_done


async def carry_out(work, prepared):
    batches = [[]]
    for change in prepared:
        if not isinstance(change, Failure):
            batches += [[]] * change.waits
            batches[-1] = [*batches[-1], change]
    for batch in batches:
        for outcome in await work.apply(batch):
            assert outcome.verdict is Verdict.APPLIED, outcome


def start_again(root, seed):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    plant(root, random := Random(seed))
    return random


@pytest.mark.parametrize("seed", seeds(15))
def test_an_overlay_answers_and_applies_as_the_real_steps_do(tmp_path, seed):
    root = tmp_path.resolve() / "root"

    async def compare():
        random, files = start_again(root, seed), files_at(root)
        calls, real = [], []
        for number in range(14):
            calls.append(Call(*random_call(random, root), f"e_{number}"))
            async with files.begin(Blobs()) as work:
                real += await work.prepare(calls[-1:])
                await carry_out(work, real[-1:])
        reads = reads_of(root)
        expected, end = await answers(files, reads), (snapshot(root), twins(root))

        start_again(root, seed)
        start = snapshot(root, times=True)
        async with files_at(root).begin(Blobs()) as work:
            staged = [*await work.prepare(calls[:7]), *await work.prepare(calls[7:])]
            assert list(map(judged, staged)) == list(map(judged, real))
            assert await answers(work, reads) == expected
            assert snapshot(root, times=True) == start
            await carry_out(work, staged)
        assert (snapshot(root), twins(root)) == end

    anyio.run(compare)


def test_a_repository_moved_by_an_earlier_step_keeps_its_hooks_protected(rig):
    rig.put("repo/.git/config", "[core]\nhooksPath = hooks\n")
    steps = [
        Call("create_directory", {"path": "new/hooks"}, "e_0"),
        Call("move_file", {"source": "repo", "destination": "new", "overwrite": True}, "e_1"),
        Call("write_file", {"path": "new/hooks/pre-commit", "content": ""}, "e_2"),
    ]

    async def prepare():
        async with files_at(rig.root).begin(Blobs()) as work:
            return await work.prepare(steps)

    *allowed, last = anyio.run(prepare)
    assert not any(isinstance(step, Failure) for step in allowed)
    assert last.code == "protected_path"
