"""Formatting alone gives way to an undo. Anything that may mean something does not."""

import ast
import subprocess
import sys
from contextlib import suppress
from random import Random

import pytest

from counterfoil.tools.files.merging.three_way import (
    Unmergeable,
    differs_only_in_format,
    merge,
    overrule,
)
from tests.tools.files.merging.cases import case
from tests.tools.files.merging.verdicts import by_us, verdict
from tests.tools.files.scenes import recover, seeds


def is_formatting(suffix, one, other):
    return differs_only_in_format(one.encode(), other.encode(), f"file.{suffix}")


def undo(suffix, before, written, now, how=merge):
    return how(written.encode(), before.encode(), now.encode(), path=f"file.{suffix}").decode()


@pytest.mark.parametrize(
    ("suffix", "one", "other"),
    [
        ("py", "x='it\\'s' #why", 'x = "it\'s"  # why\r\n'),
        ("py", "f(a, b)", "f(\n    a,\n    b,\n)"),
        ("py", "f(a)\nx = [a]", "f(\n    a,\n)\n\n\nx = [\n    a,\n]"),
        ("py", "x = a + \\\n  b", "x = (\n    a\n    + b\n)"),
        ("py", "from a import b, c", "from a import (\n    b,\n    c,\n)"),
        ("py", "if a:\n  if b: c\n  d", "if a:\n    if b:\n        c\n    d"),
        ("py", "f('a '\n  f'{b}')", 'f(f"a {b}")'),
        (
            "py",
            'def f():\n  """ A\n\n    b \n  c\n  """',
            'def f():\n    """A\n\n      b\n    c"""',
        ),
        ("py", "if (a and (b < c)): x = (0XFF); y = .50", "if a and b < c:\n x = 0xff\n y = 0.5"),
        ("py", "assert a, 'b'\nreturn (a, b)", "assert a, (\n    'b'\n)\nreturn a, b"),
        ("py", "class A(): f'{a+b[\"c\"]:>{d}}'", "class A:\n    f\"{a + b['c']:>{d}}\""),
        (
            "js",
            "x = {'a': a*b%c, b: y => y ? 1 : 2}",
            "x = {a: (a * b) % c, b: (y) => (y ? 1 : 2)}",
        ),
        ("js", "a.for(1)\nreturn (a && !await b)", "a.for(1); return a && !(await b);"),
        ("js", "if(a){b('x')}", 'if (a) {\n  b("x");\n}'),
        (
            "js",
            "let a=1\nf(x=>`${x+1}`,/a b/)",
            "let a = 1;\nf(\n  (x) => `${x + 1}`,\n  /a b/,\n);",
        ),
        ("js", "f(e => e ? `a${e}b${1}` : e)", "f((e) => (e ? `a${e}b${1}` : e));"),
        ("js", "{ break // why\ncase 1: }", "{ break; // why\ncase 1: }"),
        ("js", "x = a\n// why\n? b\n: c", "x = a\n? // why\nb\n: c;"),
        ("js", "x = a && (b && /c/mg.d)", "x = a && b && /c/gm.d;"),
        ("ts", "{ return a && b }", "{\n  return (\n    a &&\n    b\n  );\n}"),
        ("json", '{"a":[1,2]}', '{\n  "a": [1, 2]\n}'),
        ("yaml", "a:\n    b:   'x'\n    c: [1,2]", 'a:\n  b: "x"\n  c: [1, 2]'),
    ],
)
def test_what_is_only_formatting(suffix, one, other):
    assert is_formatting(suffix, one, other)


@pytest.mark.parametrize(
    ("suffix", "one", "other"),
    [
        ("py", "if a:\n    b\nc", "if a:\n    b\n    c"),
        ("py", "if a: b\nc", "if a:\n    b\n    c"),
        ("py", "x = a + b * c", "x = (\n    a + b\n) * c"),
        ("py", "x = [a]", "x = [[a]]"),
        ("py", "x = (a)", "x = (a,)"),
        ("py", "return (a)", "return (a,)"),
        ("py", "x = t[a]", "x = t[a,]"),
        ("py", "assert a, b", "assert (\n    a,\n    b\n)"),
        ("py", "x = 'a b'", "x = 'a  b'"),
        ("py", "x = ['a', 'b']", "x = ['a' 'b']"),
        ("py", "x = '{a}'", "x = f'{a}'"),
        ("py", "x = '{a}' f'{b}'", "x = f'{a}{b}'"),
        ("py", "x = r'\\''", 'x = r"\'"'),
        ("py", "x = '''a\nb'''", "x = '''a\n b'''"),
        ("py", 'f"{t["a b"]}"', 'f"{t["a  b"]}"'),
        ("py", "a  # one", "a  # two"),
        ("py", "# a\nb", "# a b"),
        ("py", "a\n-b", "a - b"),
        ("py", '"""a\nb\nc"""', '"""a\nb\n  c"""'),
        ("py", "f'{a+b=}'", "f'{a + b=}'"),
        ("py", "x = 1.0", "x = 1"),
        ("py", "if a: b; c", "if a: b\nc"),
        ("py", "a is not (b == c)", "a is not b == c"),
        ("js", "x = (a?.b).c", "x = a?.b.c"),
        ("js", "x = () => ({})", "x = () => {}"),
        ("js", "x = new (a.b())", "x = new a.b()"),
        ("js", "x = a.delete(b).c", "x = a.delete(b.c)"),
        ("js", "x = a || (b ?? c)", "x = (a || b) ?? c"),
        ("js", "x = a && (b || c)", "x = a && b || c"),
        ("js", "x = `${a}b`", "x = `b${a}`"),
        ("js", "x = a - (b - c)", "x = a - b - c"),
        ("js", "x = (a ? b : c) ? d : e", "x = a ? b : c ? d : e"),
        ("js", "x = (a, b)", "x = a, b"),
        ("js", "x = c ? 'a' : b", "x = c ? a : b"),
        ("ts", "x = f<T>(a * b) + c", "x = f<T>(a) * b + c"),
        ("ts", "type A = (keyof B)[]", "type A = keyof B[]"),
        ("ts", "x = (a as B) | c", "x = a as B | c"),
        ("js", "return a", "return\na"),
        ("js", "a\n++b", "a++\nb"),
        ("js", "a;\n(b)", "a\n(b)"),
        ("js", "if (a);\nb", "if (a)\nb"),
        ("js", "x = /a b/", "x = /a  b/"),
        ("js", "x = `${a} b`", "x = `${a}  b`"),
        ("js", "x = '${a}'", "x = `${a}`"),
        ("js", "x = [a,,]", "x = [a,]"),
        ("js", "x = <p>a, b</p>", "x = <p>a,b</p>"),
        ("js", "a - -b", "a--\nb"),
        ("yaml", "a:\n  b: 1\nc: 2", "a:\n  b: 1\n  c: 2"),
        ("yaml", "a: 1", "a: '1'"),
        ("yaml", "a: b c", "a: b  c"),
        ("yaml", "a: 'b\\n'", 'a: "b\\n"'),
        ("yaml", "a: |\n  b: 'c'", 'a: |\n  b: "c"'),
        ("yaml", "a: [b, 'c, d']", "a: [b, 'c,d']"),
        ("yaml", "a: {b: 'c, d'}", "a: {b: 'c,d'}"),
        ("yaml", "- a: 1\n  b: 2", "- a: 1\n- b: 2"),
        ("sh", "echo '$a'", 'echo "$a"'),
        ("txt", "a b", "a  b"),
    ],
)
def test_what_may_mean_something(suffix, one, other):
    assert not is_formatting(suffix, one, other)
    with pytest.raises(Unmergeable):
        undo(suffix, "old\n", f"{one}\n", f"{other}\n")


def test_the_formatters_other_work_and_a_real_edit_next_to_the_agents_line_are_kept():
    before, written = "a='1'\nb='2'\nc='3'\nd='4'\n", "a='1'\nb=f('bot',2)\nc='3'\nd='4'\n"
    now = 'a = "1"\nb = f(\n    "bot",\n    2,\n)\nc = "mine"\nd = "4"\n'
    assert undo("py", before, written, now) == 'a = "1"\nb=\'2\'\nc = "mine"\nd = "4"\n'


@pytest.mark.parametrize(
    ("suffix", "before", "written", "now"),
    [
        ("json", "[\n one,\n two\n]\n", "[\n one,\n]\n", "[\n one\n]\n"),
        ("js", "a\n  .one()\n  .two()\nb\n", "a\n  .one()\nb\n", "a\n  .one();\nb;\n"),
    ],
)
def test_a_line_is_not_put_after_a_formatters_ending(suffix, before, written, now):
    assert undo(suffix, before, written, now).replace("b;", "b") == before
    with pytest.raises(Unmergeable):
        undo(suffix, before, written, now.replace("one", "ones"))


def test_a_real_edit_at_the_very_start_does_not_hide_the_formatting_after_it():
    assert undo("py", "b=1\n", "a=1\nb=1\n", "m = 1\na = 1\nb = 1\n") == "m = 1\nb = 1\n"


def test_force_keeps_the_formatters_other_work():
    now = 'a = "1"\nb = "mine"\nc = "3"\n'
    merged = undo("py", "a='1'\nb=2\nc='3'\n", "a='1'\nb='bot'\nc='3'\n", now, overrule)
    assert merged == 'a = "1"\nb=2\nc = "3"\n'


@pytest.mark.parametrize(
    ("suffix", "before", "written", "now", "expected"),
    [
        ("py", "if a:\n\tb\n\tc\n", "if a:\n\tb\n", "if a:\n    b\n", "if a:\n    b\n    c\n"),
        ("yml", "a:\n b: 1\n c: 2\n", "a:\n b: 1\n", "a:\n  b: 1\n", "a:\n  b: 1\n  c: 2\n"),
    ],
)
def test_a_line_comes_back_in_the_new_indentation(suffix, before, written, now, expected):
    assert undo(suffix, before, written, now) == expected


def test_force_takes_a_wrapped_block_back_whole():
    before, written = "a = 1\n\nb = 2\n\nc = 3\nd\n", "a = 1\n\nb = 9\n\nc = 3\nd\n"
    now = "if x:\n    a = 1\n\n    b = 9\n\n    c = 3\nd\nmine\n"
    assert undo("py", before, written, now, overrule) == f"{before}mine\n"


def test_a_comment_goes_back_to_the_depth_of_the_code_that_comes_back():
    before = "def f():\n    a\n    if b:\n        c\n        # why\n    d\n"
    written = before.replace("    if b:\n        c\n", "")
    assert undo("py", before, written, written.replace("        # why", "    # why")) == before


@pytest.mark.parametrize(
    ("suffix", "before", "written", "now"),
    [
        (
            "py",
            "try:\n  a\nexcept E:\n  b\nc\n",
            "if x:\n  a\nelse:\n  b\nc\n",
            "if x:\n  a\nelif y:\n  b\nc\n",
        ),
        (
            "py",
            "def f(\n  a,\n  b,\n  c,\n): 1\n",
            "def f(\n  b,\n  c,\n): 1\n",
            "def f(\n  b,\n  c,\n  a,\n): 1\n",
        ),
        ("toml", "a = 1\nb = 2\nc = 3\n", "b = 2\nc = 3\n", "b = 2\nc = 3\na = 4\n"),
    ],
)
def test_a_result_that_would_not_parse_is_a_conflict_and_force_takes_more(
    suffix, before, written, now
):
    with pytest.raises(Unmergeable):
        undo(suffix, before, written, now)
    mine = "mine = 1\n"
    assert undo(suffix, before, written, f"{now}\n{mine}", overrule).rstrip() in (
        before.rstrip(),
        f"{before}\n{mine}".rstrip(),
    )


@pytest.mark.parametrize("seed", seeds(2))
def test_brackets_count_as_formatting_only_where_python_finds_the_same_tree(seed):
    random = Random(seed)
    forms = [
        f"@ {sign} @" for sign in ("+", "-", "*", "**", "<", "|", "and", "or", "in", ",", ":=")
    ]
    forms += ["@ is not @", "@ not in @", "not @", "-@", "*@", "await @", "yield @", "lambda: @"]
    forms += ["@ if @ else @", "@.a", "@(@)", "@[@]", "[@ for a in @ if @]", "{@: @}", "@,"]
    statements = ["@", "a = @", "@ = a", "return @", "assert @", "if @: a", "for a in @: a"]
    statements += ["for @ in a: a", "with @: a", "with @ as a: a", "del @", "raise @ from a"]

    def filled(form, depth):
        first, *rest = form.split("@")
        inner = (filled(random.choice(forms), depth - 1) if depth else "a" for _ in rest)
        return first + "".join(
            f"<<{each}>>{after}" for each, after in zip(inner, rest, strict=True)
        )

    def bracketed(text):
        while (start := text.rfind("<<")) >= 0:
            inner, after = text[start + 2 :].split(">>", 1)
            text = text[:start] + random.choice((inner, f"({inner})")) + after
        return text

    alike = 0
    for _ in range(600):
        shape = filled(random.choice(statements), random.choice((1, 2, 2)))
        one, other = bracketed(shape), bracketed(shape)
        # `(a or b) or c` means `a or b or c`, though its tree differs.
        if max(shape.count(" or "), shape.count(" and ")) > 1:
            continue
        with suppress(SyntaxError):
            is_same = ast.dump(ast.parse(one)) == ast.dump(ast.parse(other))
            if is_formatting("py", one, other):
                assert is_same, (one, other)
                alike += 1
    assert alike > 50


def ruff_format(folder):
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "-q", folder]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("seed", seeds(2))
def test_a_run_is_undone_after_a_real_formatter(rig, seed):
    random = Random(seed)

    def function(name):
        arguments = ",".join(f"'{name} {at}'" for at in range(random.choice((1, 3, 9))))
        return f"def {name}( x ):\n  y=call({arguments})\n  return {{'{name}':y}}\n"

    rig.put("app.py", start := "".join(function(f"old{at}") for at in range(8)))
    run = rig.write("new.py", function("first"))["run"]
    rig.edit("new.py", "return {", "return {'more':1,")
    for at in random.sample(range(8), 6):
        old, new = random.choice(
            (
                (f"'old{at} 0'", f"'bot {at}'"),
                (f"def old{at}(", f"{function(f'bot{at}')}def old{at}("),
                (f"  return {{'old{at}':y}}\n", ""),
            )
        )
        rig.edit("app.py", old, new)
    rig.put("app.py", f"mine='kept'\n{rig.text('app.py')}")
    ruff_format(rig.root)
    recover(rig, run)
    assert [path.name for path in rig.root.iterdir()] == ["app.py"]
    assert ast.dump(ast.parse(rig.text("app.py"))) == ast.dump(ast.parse(f"mine='kept'\n{start}"))
    assert rig.text("app.py").startswith('mine = "kept"\n') and "( x )" not in rig.text("app.py")


def test_knowing_the_language_merges_more_and_changes_no_meaning():
    suffixes = {"Python": "py", "JavaScript": "js", "Json": "json", "Yaml": "yaml"}
    gained = 0
    for story in (each for each in map(case, seeds(300)) if each.language in suffixes):
        path = f"file.{suffixes[story.language]}"
        with suppress(Unmergeable):
            merged = merge(story.written, story.before, story.now, path=path)
            is_alike = any(differs_only_in_format(merged, right, path) for right in story.right)
            assert is_alike or verdict(story, merged) != "wrong", story
            gained += by_us(story) is None
    assert gained > 0


def test_code_that_was_wrapped_in_brackets_is_a_conflict():
    with pytest.raises(Unmergeable):
        undo("js", "a();\nb();\n", "a();\nc();\n", "if (x) {\n  a();\n  c();\n}\n")


def test_a_line_comes_back_indented_like_its_neighbours():
    before, written = "{\n\ta: 1,\n\tb: 2,\n\tc: 3\n}\n", "{\n\ta: 1,\n\tc: 3\n}\n"
    assert undo("js", before, written, written.expandtabs(2)) == before.expandtabs(2)
