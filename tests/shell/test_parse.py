import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egressguard.shell import UNKNOWN, parse
from egressguard.shell.destinations import destinations
from egressguard.shell.operands import FileAccess, files
from egressguard.shell.reader import MAX_CHARACTERS, MAX_COMMANDS, MAX_DEPTH, MAX_WORDS


def argvs(text, dialect="bash"):
    script = parse(text, dialect)
    assert script.problem is None
    return [command.argv for command in script.commands if command.argv]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a \'b c\' "d\\"e" f\\ g', [["a", "b c", 'd"e', "f g"]]),
        ("a $HOME/$X/y", [["a", f"~/{UNKNOWN}/y"]]),
        ("x='1 2'; a $x \"$x\"", [["a", "1", "2", "1 2"]]),
        ("(x=1); a $x", [["a", UNKNOWN]]),
        ("a p{1,2}q", [["a", "p1q", "p2q"]]),
        ("a >f b", [["a", "b"]]),
        ("sudo -u x env A=1 /bin/a b", [["/bin/a", "b"]]),
        ("a\r\nb\r\n", [["a"], ["b"]]),
        ("\ufeffa", [["a"]]),
        ("echo == x ==; b", [["echo", "==", "x", "=="], ["b"]]),
        ("a ^x$|b", [["a", "^x$"], ["b"]]),
        ("a <<E 2>&1 | b\ntext\nE\nc", [["a"], ["b"], ["c"]]),
        ("a <<A <<B; b\n1\nA\n2\nB", [["a"], ["b"]]),
        ("a <<-E\n\ttext\n\tE\nb", [["a"], ["b"]]),
        ("a '<<E'\nb $((1 << 2))", [["a", "<<E"], ["b", UNKNOWN]]),
    ],
)
def test_words_are_what_bash_would_pass(text, expected):
    assert argvs(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a\n\\hidden",
        "a `b` `hidden`",
        "a `b \\`hidden\\``",
        "a <<E\n  $(hidden)\nE",
        "a <<E\n`hidden`\nE",
        "a <<'E'\n E\na <<F\nE\nhidden\nF",
        "a \"${x:-'$(hidden)'}\"",
        "a ${x/b/$(hidden)}",
        "a[$(hidden)1]=1",
        "x=$ hidden",
        "x=\\ \\  hidden",
        "[[ $(hidden) ]]",
        "a $(( $(hidden) ))",
        "time { hidden; }",
        "a \r#; hidden",
        "a \\ #; hidden",
        'a "$\\\n(hidden)"',
        "a \\\r\nhidden",
        "a ``\nhidden",
        "git -c alias.x='!hidden' x",
    ],
)
def test_a_command_is_found_or_the_text_is_doubted(text):
    script = parse(text)
    assert script.problem or "hidden" in [command.program for command in script.commands]


def test_a_redirection_belongs_to_the_last_command():
    first, second = parse("a && b > out 2>&1 < in").commands
    assert (first.writes, second.writes, second.reads, second.written) == ([], ["out"], ["in"], "b")


def test_a_pipe_binds_tighter_than_a_list():
    *_, second, third, fourth = parse("cd $HOME && b 2>&1 | c; d").commands
    assert (third.piped_from, fourth.folder) == ([second], "~")
    assert len(argvs(" && ".join(["a $b > c"] * 100))) == 100


def test_readings_drop_wrappers_folders_and_global_options():
    (command,) = parse("PAGER=x nice /usr/bin/git -C repo 'push' -f").commands
    assert command.written == "PAGER=x nice /usr/bin/git -C repo 'push' -f"
    assert "git push -f" in command.readings


def test_paths_follow_cd():
    command = parse("cd ~/a; cd b; cp x /y/ 2> log").commands[-1]
    assert {FileAccess("~/a/b/x"), FileAccess("/y/x", True), FileAccess("~/a/b/log", True)} <= set(files(command))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("curl -so a.txt -H b.c d.example", ["d.example"]),
        ("scp -i a.pem b.txt me@c.example:d", ["c.example"]),
        ("ssh -p 2222 c.example", ["c.example:2222"]),
        ("git push origin a:b", []),
        ("nc -l 8000", []),
    ],
)
def test_destinations(text, expected):
    assert [item.text for item in destinations(parse(text).commands[0])] == expected


def test_cmd_and_powershell_words():
    assert argvs('r^d/s/q "a b" & echo %USERPROFILE%', "cmd") == [["rd", "/s", "/q", "a b"], ["echo", "~"]]
    assert argvs("a 'b''c' \"$HOME\\d\" # e\nf", "powershell") == [["a", "b'c", "~\\d"], ["f"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a" * (MAX_CHARACTERS + 1), "longer than"),
        ("a;" * (MAX_COMMANDS + 1), "commands"),
        ("a " * (MAX_WORDS + 1), "words"),
        ("( " * MAX_DEPTH + "a" + " )" * MAX_DEPTH, "deep"),
        ("a|" * 5000, "| characters"),
        ("x=aaaa;" + "x=$x$x;" * 40, "expands"),
        ("cat " + "<<a " * 900, "expands"),
        ("a " + "{a,b}" * 20, "expands"),
        ("{ " + "a;" * 101 + "} | { " + "b;" * 100 + "}", "pairs"),
        ("cd a; " * 900, "expands"),
        ("env " * 40 + "a", "wrappers"),
    ],
    ids=lambda value: value[:12],
)
def test_a_limit_is_named(text, cause):
    script = parse(text)
    assert script.is_past_a_limit
    assert cause in script.problem


def test_a_script_that_writes_many_files_is_within_the_limits():
    for count, lines in ((500, 1), (100, 100)):
        text = "".join(f"cat > f{number} <<'E'\n" + "a line of the file\n" * lines + "E\n" for number in range(count))
        assert len(argvs(text)) == count


PIECES = [
    *" \n;|&()<>{}[]$`'\"\\#=%^@,\0\ud800\ufffa",
    "<<E",
    "\nE\n",
    "$(",
    "cd ",
    "sh -c ",
    "xargs ",
    "find ",
    "curl ",
    "a",
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.sampled_from(["bash", "cmd", "powershell"]))
def test_any_text_gives_a_script(text, dialect):
    for command in parse(text, dialect).commands:
        assert all(access.path for access in files(command))
        assert all(item.text for item in destinations(command))
