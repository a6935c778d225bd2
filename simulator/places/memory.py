"""An upstream: the reference memory server, under the bundled manifest. This reads its file."""

import json

from simulator.cells import below, removing
from simulator.places import Kind, Place
from simulator.writes import Write

_ENTITIES = ("Ana", "Bo", "Cy")


class Memory(Place):
    def __init__(self, folder):
        from tests.harness.processes import node_command

        self._path = folder / "memory.jsonl"
        self.section = (
            f"[upstreams.memory]\nmanifest = 'memory'\nenv.MEMORY_FILE_PATH = '{self._path}'\n"
            f"command = {json.dumps(node_command('@modelcontextprotocol/server-memory'))}\n"
        )
        self.write([_entity(name, "base") for name in _ENTITIES[:2]])

    def read(self):
        return [json.loads(line) for line in self._path.read_text().splitlines()]

    def write(self, entities):
        self._path.write_text("\n".join(json.dumps({"type": "entity", **e}) for e in entities))

    def cells(self):
        found = {}
        for entity in self.read():
            found["facts", entity["name"], "type"] = entity["entityType"]
            facts = entity["observations"]
            found.update({("facts", entity["name"], each): facts.count(each) for each in facts})
        return found


def _entity(name, mark):
    return {"name": name, "entityType": mark, "observations": [mark]}


def _an_entity(random, cells, *, present):
    names = [name for name in _ENTITIES if (("facts", name, "type") in cells) == present]
    return ("facts", random.choice(names or _ENTITIES))


def create_entity(random, mark, cells):
    thing = _an_entity(random, cells, present=False)

    def wanted(cells):
        return {} if below(cells, *thing) else {(*thing, "type"): mark, (*thing, mark): 1}

    arguments = {"entities": [_entity(thing[1], mark)]}
    return Write(mark, "memory_create_entities", arguments, wanted, (thing,))


def delete_entity(random, mark, cells):
    thing = _an_entity(random, cells, present=True)
    arguments = {"entityNames": [thing[1]]}
    return Write(mark, "memory_delete_entities", arguments, removing(*thing), (thing,))


def add_observation(random, mark, cells):
    thing = _an_entity(random, cells, present=True)
    arguments = {"observations": [{"entityName": thing[1], "contents": [mark]}]}
    return Write(
        mark, "memory_add_observations", arguments, lambda _: {(*thing, mark): 1}, (thing,)
    )


def observe(random, mark, memory):
    if entities := memory.read():
        random.choice(entities)["observations"].append(mark)
        memory.write(entities)


KINDS = {
    "upstream": Kind((create_entity, delete_entity, add_observation, add_observation), (observe,))
}
