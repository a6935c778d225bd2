"""The choices that narrow a rollback, and what each leaves it the right and the duty to undo."""

from dataclasses import dataclass, field, replace

from simulator.model import Rights


@dataclass(frozen=True)
class Scope:
    may: tuple
    must: tuple
    spared: frozenset = frozenset()
    choices: dict = field(default_factory=dict)
    """The arguments of the plan."""
    label: str = ""

    @property
    def rights(self):
        return Rights(undo=self.may, spared=self.spared)

    def without(self, is_left_out):
        may, must = ([w for w in each if not is_left_out(w)] for each in (self.may, self.must))
        return replace(self, may=tuple(may), must=tuple(must))


def narrowed(random, scope, effects, root):
    """Add an `only` or a `keep`, which names an effect, a file, a hunk, a row or an object."""
    among = [
        (e, w) for e, w in effects.items() if w in scope.must and w.landed and not w.taken_back
    ]
    if not among:
        return scope
    effect, write = random.choice([each for each in among if each[1].split] or among)
    option, cell = random.choice(("only", "keep")), random.choice(sorted(write.landed, key=str))
    if write.split == "hunk":
        pattern, by = f"{effect}#{sorted(write.landed).index(cell) + 1}", "hunk"
        named = {write: {cell}}
    elif (part := _part_named(write, cell, root)) and (write.split or random.random() < 0.5):
        pattern, by = part
        named = {
            w: {c for c in w.landed if c[:2] == cell[:2]} for w in scope.may if _names(w, cell)
        }
    else:
        pattern, by, named = effect, "effect", {write: set(write.landed)}
    chosen = _only(scope, named) if option == "only" else _keep(scope, named)
    if by != "effect":
        # Whether a path also names a commit of that file, or a switch, is the product's to say.
        vague = [w for w in scope.may if _is_vague(w, cell) and by != "hunk"]
        must = tuple(w for w in chosen.must if w not in vague)
        spared = frozenset(pair for pair in chosen.spared if pair[0] not in vague)
        chosen = Scope((*chosen.may, *vague), must, spared)
    return replace(chosen, choices={option: [pattern]}, label=f"{option} by {by}")


def _part_named(write, cell, root):
    if cell[0] == "files" and write.names:
        return str((root / cell[1]).resolve()), "file"
    if cell[0] == "objects":
        return cell[1], "object"
    return (f"shop/parents/{cell[1]}", "row") if _names(write, cell) and cell[0] == "rows" else None


def _names(write, cell):
    """Whether the name of a cell's file, row or object names some of a write."""
    is_parent = cell[0] != "rows" or cell[:2] in write.things
    return is_parent and any(c[:2] == cell[:2] and c[2:3] != ("child",) for c in write.landed or ())


def _is_vague(write, cell):
    is_other_kind = write.tool.startswith("git_") or write.things == (("rows",),)
    is_near = any(thing == cell[: len(thing)] for thing in write.things)
    return is_near and (is_other_kind or not _names(write, cell))


def _only(scope, named):
    rest = ((w, c) for w in named if w.split for c in w.landed.keys() - named[w])
    return replace(scope.without(lambda write: write not in named), spared=frozenset(rest))


def _keep(scope, named):
    whole = {w for w in named if not w.split or named[w] == w.landed.keys()}
    kept = ((w, cell) for w in named.keys() - whole for cell in named[w])
    rest = replace(scope.without(whole.__contains__), spared=frozenset(kept))
    must = (w for w in rest.must if not (w in named and w.is_by_the_release and w.split == "row"))
    return replace(rest, must=tuple(must))
