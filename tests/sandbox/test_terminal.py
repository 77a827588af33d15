"""`run` in a real terminal: the question, and all that must work as it does without one."""

import json
import os
import signal
import sys
from functools import partial

import psutil
import pytest
import yaml

from egressguard import Guard
from egressguard.destinations import parse_url
from egressguard.policy import Policy
from egressguard.sandbox.terminal import keys
from egressguard.sandbox.terminal.model import Model
from tests.sandbox.helpers import commit, git, write
from tests.support.commands import egressguard
from tests.support.origin import Origin, eventually
from tests.support.proxy import EGRESSGUARD, RESOLVE, clean_environment
from tests.support.terminal import NOTICE, QUESTION, Terminal
from tests.support.tokens import fake

slow = pytest.mark.slow
PRIVATE = ["origin.test", "docs.test"]
GET = "get() { curl -so /dev/null -w '%{http_code} ' \"$@\"; }; "
# Draws, asks for a page once it has been sent a key, and notes all else that it is sent.
AGENT = """
import os, sys, threading, tty, urllib.request
tty.setraw(0)
os.write(1, sys.argv[1].encode() + b"\\x1b[?2004h")
os.read(0, 1)
def fetch():
    urllib.request.urlopen(sys.argv[2])
    open("fetched", "w")
threading.Thread(target=fetch).start()
with open("keys", "wb", buffering=0) as keys:
    while True:
        keys.write(os.read(0, 999))
"""
ROWS = "".join(f"\x1b[2;38;5;{n}mrow {n}\x1b[22;4m 日本 \x1b[48;2;1;2;3m✓\x1b[0m\x1b[>4;2m\r\n" for n in range(30))


@pytest.fixture
def terminal(run, ca):
    run.set_policy(private_hosts=PRIVATE, sandbox={})
    with Terminal(run.work, clean_environment(HOME=str(run.home), TMPDIR=str(run.temporary))) as terminal:

        def start(*command, options=("--policy", run.policy), **more):
            wiring = ["--state-dir", run.state, "--upstream-ca", ca.ca, *RESOLVE]
            terminal.start(*EGRESSGUARD, "run", *options, *wiring, "--", *command, **more)

        terminal.run = start
        yield terminal


@pytest.fixture
def docs():
    with Origin() as server:
        server.page = lambda path="/": server.url(path, "docs.test")
        yield server


def pending(run):
    return json.loads(egressguard("approvals", "list", "--json", "--state-dir", run.state).out)


def test_once_covers_one_request_and_a_denial_is_not_asked_again(run, terminal, docs):
    terminal.run("sh", "-c", GET + "; ".join(f"get {docs.page(path)}" for path in ("/one", "/two", "/three")))
    terminal.wait_for(NOTICE)
    assert terminal.tmux("display", "-p", "#{window_bell_flag}") == "1\n"
    shown = terminal.answer("a")
    assert f"GET {docs.page('/one')}" in shown and "docs.test is not in allowed_domains" in shown
    terminal.wait_for("/two")
    terminal.answer("d")
    terminal.wait_for("ended 0")
    assert "200 403 403" in terminal.screen() and [item.path for item in docs.requests] == ["/one"]
    assert run.decisions("approval")[0]["by"].startswith("terminal:")


@slow
@pytest.mark.parametrize("key", "sp")
def test_a_host_that_was_read_is_opened_for_reading(run, terminal, docs, key):
    run.policy.write_text(f"# Mine\n{run.policy.read_text()}")
    script = f"{GET} get {docs.page('/one')}; get {docs.page('/two')}; get -d x {docs.page('/two')}"
    before = run.policy.read_text()
    terminal.run("sh", "-c", script)
    terminal.answer(key)
    terminal.wait_for("http.post")
    terminal.answer("d")
    terminal.wait_for("200 200 403")
    assert (run.policy.read_text() == before) == (key == "s") and run.policy.read_text().startswith("# Mine\n")
    assert run.shell(script) == {"s": "403 403 403 ", "p": "200 200 403 "}[key]


@slow
def test_a_write_is_allowed_by_the_narrowest_change(run, terminal, docs):
    terminal.run("sh", "-c", f"{GET} get -d x {docs.page('/notes')}")
    assert "http.post" in terminal.answer("p")
    terminal.wait_for("ended 0")
    assert run.shell(f"{GET} get -d y {docs.page('/notes')}; get -d y {docs.page('/other')}") == "200 403 "


@slow
def test_opening_a_host_lifts_no_rule_that_denies(run, terminal, docs):
    run.set_policy(private_hosts=PRIVATE, rules=[{"action": "deny", "tool": "http.get", "resource": "**/secret"}])
    terminal.run("sh", "-c", f"{GET} get {docs.page('/one')}")
    terminal.answer("p")
    terminal.wait_for("ended 0")
    assert run.shell(f"{GET} get {docs.page('/one')}; get {docs.page('/secret')}") == "200 403 "


@slow
@pytest.mark.parametrize("start", ["", "\x1b[?1049h"], ids=["main screen", "alternate screen"])
@pytest.mark.parametrize("rows", [ROWS + "\x1b[1mstatus\x1b[3A\x1b[31m", "status"], ids=["full", "nearly empty"])
def test_only_two_lone_keys_answer_and_the_screen_comes_back_whole(run, terminal, docs, start, rows):
    terminal.run(sys.executable, "-c", AGENT, start + rows, docs.page())
    terminal.wait_for("status")
    before, sent = terminal.state(), run.work / "keys"
    terminal.press("g")
    terminal.wait_for(NOTICE)
    terminal.press("a")
    terminal.paste("\x1da")
    expected = b"a\x1b[200~\x1da\x1b[201~"
    eventually(lambda: sent.read_bytes() == expected)
    terminal.open_question()
    terminal.paste("a")
    terminal.press("Escape")
    terminal.wait_until_gone(QUESTION)
    assert len(pending(run)) == 1 and not docs.connections
    terminal.answer("a")
    eventually((run.work / "fetched").exists)
    assert terminal.state() == before
    terminal.press("C-]")  # nothing waits, so it is the command's
    eventually(lambda: sent.read_bytes() == expected + b"\x1d")


@slow
def test_our_own_messages_do_not_spoil_the_screen(run, terminal):
    terminal.run("sh", "-c", "stty -icanon; echo drawn; read x")
    terminal.wait_for("drawn")
    before = terminal.state()
    (relay,) = psutil.Process(int(terminal.tmux("display", "-p", "#{pane_pid}"))).children()
    next(item for item in relay.children(recursive=True)[1:] if os.getsid(item.pid) == item.pid).kill()
    terminal.wait_for("the proxy has died")
    eventually(lambda: terminal.state() == before)
    terminal.press("Enter")
    terminal.wait_for("ended 0")
    assert "the proxy has died" in terminal.screen()


@slow
def test_late_replies_to_our_own_queries_are_not_typed_into_the_command(run, docs):
    run.set_policy(private_hosts=PRIVATE)
    ours, theirs = os.openpty()
    script = f'{GET} get {docs.page("/one")} & read x; get {docs.page("/two")} & read x; echo "got <$x>"'
    options = {"program": ["setsid", "--ctty", *EGRESSGUARD], "env": {"TERM": "xterm"}}
    output = b""

    def read_until(text, count=1):
        nonlocal output
        while output.count(text) < count:
            output += os.read(ours, 4096)

    with run.start("sh", "-c", script, stdin=theirs, stdout=theirs, stderr=theirs, **options), open(ours):
        os.close(theirs)
        read_until(b"\x1b[6n")
        os.write(ours, b"\n")
        read_until(b"\x1b[6n", 2)
        os.write(ours, b"\x1b[3;4R\x1b[4;4Rtyped\n")
        read_until(b">")
    assert b"got <typed>" in output


@slow
def test_the_commands_text_stays_text_and_a_long_call_scrolls(run, terminal, docs):
    (run.work / "body").write_text("\x1b[2J\x1b]0;title\a\u202e\n" + "line\n" * 40 + "the end")
    terminal.run("sh", "-c", f"{GET} get --data-binary @body {docs.page()}")
    terminal.open_question()
    assert r"┃ \x1b[2J\x1b]0;title\x07\u202e" in terminal.screen() and "the end" not in terminal.screen()
    for first in (11, 21, 31):
        terminal.press("Space")
        terminal.wait_for(f"Lines {first} to")
    terminal.press("Space")
    terminal.wait_for("┃ the end")


@slow
def test_an_answer_from_elsewhere_closes_the_question(run, terminal, docs):
    terminal.run("sh", "-c", f"{GET} get {docs.page()}")
    terminal.open_question()
    assert egressguard("approvals", "approve", pending(run)[0]["id"], "--state-dir", run.state).code == 0
    terminal.wait_for("200 ended 0")
    assert "egressguard" not in terminal.screen()


@slow
def test_a_port_of_the_hosts_is_a_question(run, terminal, docs):
    with Origin() as other:
        script = f"{GET} get http://localhost:{docs.port}; get http://127.0.0.1:{docs.port}; get localhost:{other.port}"
        terminal.run("sh", "-c", f"unset http_proxy HTTP_PROXY; {script}")
        assert f"port {docs.port} of this machine" in terminal.answer("p")
        terminal.wait_for(f"localhost:{other.port}")
        terminal.answer("d")
        terminal.wait_for("200 200 000 ended")
        assert other.connections == 0 and "restart" not in terminal.screen()
    assert yaml.safe_load(run.policy.read_text())["sandbox"] == {"host_ports": [docs.port]}


@slow
@pytest.mark.parametrize("key", "ad")
def test_held_changes_in_one_folder_are_one_question(run, terminal, key):
    commit(run.work, {"README.md": "Hello\n"})
    terminal.run("sh", "-c", "for name in pre-commit pre-push; do echo planted > .git/hooks/$name; done; read x")
    terminal.wait_for("pre-commit, pre-push", "pre-push, pre-commit")
    assert "┃ +planted" in terminal.answer(key)
    terminal.press("Enter")
    terminal.wait_for("ended 0")
    assert (run.work / ".git/hooks/pre-push").exists() == (key == "a")
    assert "held changes" not in terminal.screen()


@slow
@pytest.mark.parametrize(("key", "is_lent", "asks_again"), [("s", True, True), ("p", True, False), ("d", False, False)])
def test_the_github_login_is_lent_only_if_the_user_says_so(run, terminal, key, is_lent, asks_again):
    commit(run.work, {"README.md": "Hello\n"})
    git(run.work, "remote", "add", "origin", "git@github.com:acme/app.git")
    login = f"https://tester:{fake('github_token')}@github.com\n"
    write(run.home, {".gitconfig": "[credential]\nhelper = store\n", ".git-credentials": login})
    start = partial(terminal.run, "sh", "-c", "echo token=${GH_TOKEN:-none}", options=["--profile", "codex"])
    start(then="; echo first ended")
    assert "from_login: github.com" in terminal.answer(key)
    terminal.wait_for("first ended")
    assert ("egressguard-placeholder" in terminal.screen()) == is_lent
    start()
    assert (terminal.wait_for(NOTICE, "ended 0") == NOTICE) == asks_again


@slow
def test_nobody_is_asked_about_what_is_forbidden_or_in_a_pipeline(run, terminal, docs):
    (run.policy.parent / "base.yaml").write_text("name: base\nblocked_domains: [docs.test]\nsandbox: {}\n")
    run.set_policy(extends=["base.yaml"])
    terminal.run("sh", "-c", f"{GET} get {docs.page()}; get --noproxy '*' localhost:{docs.port}")
    terminal.wait_for("403 000 ")
    terminal.wait_for("ended 7")
    run.set_policy()
    terminal.run("sh", "-c", f"{GET} get {docs.page()}", then="| sed s/403/refused-at-once/")
    terminal.wait_for("refused-at-once")
    assert pending(run) == []


@pytest.mark.parametrize(
    ("host", "keys", "action"),
    [
        ("docs.test", {}, "review"),
        ("ab.chatgpt.com", {}, "block"),
        ("169.254.169.254", {}, "block"),
        ("docs.test", {"blocked_domains": ["*"]}, "block"),
        ("docs.test", {"rule_actions": {"egress_not_allowed": "block"}}, "block"),
        ("docs.test", {"rules": [{"action": "deny", "tool": "http.*", "resource": "https://docs.test"}]}, "block"),
    ],
)
def test_which_hosts_are_asked_about(host, keys, action):
    ruleset = Policy(name="x", allowed_domains=["origin.test"], **keys).asking().ruleset()
    findings = ruleset.weigh(ruleset.judge_http("GET", parse_url(f"https://{host}/")).findings)
    assert max(item.action for item in findings).value == action


@pytest.mark.parametrize(("command", "action"), [("curl docs.test", "review"), ("ssh docs.test", "block")])
def test_a_call_is_asked_about_only_if_the_answer_could_let_it_through(command, action):
    guard = Guard(Policy(name="x", allowed_domains=["origin.test"], default_action="allow").asking())
    assert guard.scan_tool_call("bash", {"cmd": command}).action.value == action


@slow
def test_job_control_resizing_signals_and_the_status(run, terminal):
    script = "trap 'stty size' WINCH; trap 'echo usr1' USR1; trap 'exit 7' INT; echo ready; while :; do read x; done"
    terminal.enter("stty -g > before")
    terminal.run("sh", "-c", script, then="")
    terminal.wait_for("ready")
    terminal.tmux("resize-window", "-x", 100, "-y", 30)
    terminal.wait_for("30 100")
    (relay,) = psutil.Process(int(terminal.tmux("display", "-p", "#{pane_pid}"))).children()
    (command,) = [item for item in relay.children(recursive=True) if item.name() == "sh"][:1]
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    eventually(lambda: command.status() == psutil.STATUS_STOPPED)
    terminal.enter("bg")
    eventually(lambda: command.status() != psutil.STATUS_STOPPED)
    os.kill(relay.pid, signal.SIGUSR1)
    terminal.wait_for("usr1")
    terminal.enter("fg; echo ended $?; stty -g | cmp - before && echo same-$?")
    eventually(lambda: _is_in_foreground(relay))
    terminal.press("C-c")
    terminal.wait_for("ended 7")
    terminal.wait_for("same-0")


def _is_in_foreground(process):
    with open(f"/proc/{process.pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[5]) == process.pid


@slow
@pytest.mark.parametrize("end", ["hang-up", "kill"])
def test_nothing_outlives_the_terminal_or_the_relay(terminal, end):
    terminal.run("sh", "-c", "echo ready; exec sleep 600")
    terminal.wait_for("ready")
    processes = psutil.Process(int(terminal.tmux("display", "-p", "#{pane_pid}"))).children(recursive=True)
    if end == "kill":
        processes[0].kill()
    else:
        terminal.tmux("respawn-pane", "-k", "cat")
    eventually(lambda: not any(item.is_running() and item.status() != psutil.STATUS_ZOMBIE for item in processes))


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        ([b"\x1d", b"a"], [keys.OPEN, "a"]),
        ([b"\x1b[93;5u", b"\x1b[93;5:3u", b"\x1b[97;1:1u"], [keys.OPEN, None, "a"]),
        ([b"\x1b[27;5;93~", b"\x1b[97;5u"], [keys.OPEN, keys.OTHER]),
        ([b"\x1da", b"sad"], [None, None]),
        ([b"\x1b[200~", b"\x1d", b"a", b"\x1b[20", b"1~", b"a"], [None] * 5 + ["a"]),
        ([b"\x1b]11;rgb:", b"a", b"d\x1b", b"\\", b"d"], [None] * 4 + ["d"]),
    ],
    ids=["plain", "kitty", "xterm", "together", "paste", "reply"],
)
def test_a_key_counts_only_by_itself(reads, expected):
    assert list(map(keys.Keys().pressed, reads)) == expected


def test_the_release_of_an_answers_key_is_not_passed_on():
    assert keys.without_echoes(b"\x1b[97;1:2u\x1b[97;1:3u\x1b[98;1:3u", "a") == b"\x1b[98;1:3u"


def test_the_model_takes_any_output_in_any_pieces():
    model = Model(20, 3)
    output = "\x1b[9;9;9;9H\x1b[7K\x1b[?6n\x1b[5;1r\x1b[H\x1bP+q54\x1b\\\x1b[>1u\x1b[4:3;2mé\ufe0fx\x1b[22;24;9my"
    for byte in output.encode():
        model.note(bytes([byte]))
        model.catch_up()
    assert model.row(0) == "\x1b[0;4:3;2méx\x1b[0;24;9my"
