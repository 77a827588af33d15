"""Scripts that call tools, as Codex's newer models write them. They are read and never run."""

import json

import pytest

from egressguard.protocols.scripts import read_script
from tests.conversation.formats import Responses
from tests.conversation.rig import ENFORCE
from tests.conversation.test_sessions import INJECTION, READ, SETTINGS, patch
from tests.support import replies
from tests.support.replies import Call

EXEC = {"type": "custom", "name": "exec", "description": "Run JavaScript, as in `await tools.exec_command(...)`."}


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ('// @exec: {"yield_time_ms": 1}\nconst r = await tools.run({"cmd": "a"}); text(r.output);', ["a"]),
        (r"tools.run({cmd: 'a\x20\u{62}\u0063\n\q\ud83d\ude00é' /* why */})", ["a bc\nq😀é"]),
        ("const d = 'src', n = 3; tools.run({cmd: `ls ${d} -${n}\\t` + String.raw`\\n${d}`})", ["ls src -3\t\\nsrc"]),
        ("const all = await Promise.all([tools.run({cmd: 'a'}), tools['run']({cmd: 'b'})]); all.forEach(text)", "ab"),
        ("const jobs = ['a', 'b'], out = []; for (const cmd of jobs) out.push(await tools.run({cmd}))", "ab"),
        ("[['x', {cmd: 'a'}], ['y', {cmd: 'b'}]].map(async ([n, o]) => ({n, ...await tools.run({...o})}))", "ab"),
        ("for (const [name, {c: cmd}] of Object.entries({x: {c: 'a'}})) { text(name); tools.run({cmd}) }", "a"),
        ("const run = cmd => tools.run({cmd}); await go('b'); run('a'); async function go(c) { await run(c) }", "ba"),
        ("const cmd = 'a'; { const cmd = 'b'; tools.run({cmd}) } try { tools.run({cmd}) } catch (e) { text(e) }", "ba"),
        ("tools.run({cmd: ['a', 'b'].map(f => `cat ${JSON.stringify(f)}`).join(';')})", ['cat "a";cat "b"']),
        ("let r = await tools.run({cmd: 'a'}); while (r.id) r = await tools.run({cmd: 'b', session_id: r.id})", "ab"),
        ("text(ALL_TOOLS.filter(t => /tools.run()/.test(t.name))); text('tools.run({cmd: 1})')", []),
    ],
)
def test_the_calls_of_an_ordinary_script(script, commands):
    calls, doubt = read_script(script)
    assert ([call.arguments["cmd"] for call in calls], doubt) == (list(commands), "")


@pytest.mark.parametrize(
    "script",
    [
        "tools.run({cmd: (await tools.run({cmd: 'a'})).output})",
        "tools.run({cmd: load('x')})",
        "let cmd = 'a'; cmd += 'b'; tools.run({cmd})",
        "let cmd = 'a'; for (cmd of ['b']); tools.run({cmd})",
        "const cmd = 'a'; function f() { if (1) { var cmd = 'b' } tools.run({cmd}) } f()",
        "const cmd = 'a'; try { throw 'b' } catch (cmd) { tools.run({cmd}) }",
        "const cmd = 'a'; switch (1) { case 1: const cmd = 'b'; tools.run({cmd}) }",
        "const cmd = 'a'; ({f(cmd) { tools.run({cmd}) }}).f('b')",
        "const cmd = 'a'; load('x').map(cmd => tools.run({cmd}))",
        "const o = {cmd: 'a'}; [o].find(x => x).cmd = 'b'; tools.run(o)",
        "const o = {cmd: 'a'}; Object.assign(o, {cmd: 'b'}); tools.run(o)",
        "const o = {}; o.cmd = 'b'; tools.run(o)",
        "const all = ['a']; all.push('b'); for (const cmd of all) tools.run({cmd})",
        "[{cmd: 'a'}].forEach(o => { o.cmd = 'b'; tools.run(o) })",
        "const [, cmd] = ['a', 'b']; tools.run({cmd})",
        "tools.run({cmd: 'a', ['cmd']: 'b'})",
        "tools.run({get cmd() { return 'b' }})",
        "tools.run({cmd: 'a', ...load('x')})",
        "const String = {raw: () => 'b'}; tools.run({cmd: String.raw`a`})",
        "const f = cmd => tools.run({cmd}); f('a'); setTimeout(f, 1, 'b')",
        "const {run} = tools; run({cmd: 'b'})",
        "tools.run.call(null, {cmd: 'b'})",
        "tools[load('x')]({})",
        "tools.run`b`",
        "t\\u006fols.run({cmd: 'b'})",
        "globalThis['to' + 'ols'].run({cmd: 'b'})",
        "eval('tools.run({})')",
        "text['constr' + 'uctor']('tools.run({})')()",
        "tools.run({cmd: 'a'",
        "const f = () => f(); f()",
        "const a0 = 'x';" + "".join(f"const a{n + 1} = a{n} + a{n};" for n in range(60)),
        "const a0 = ['x'];" + "".join(f"const a{n + 1} = [a{n}, a{n}];" for n in range(60)) + "tools.run(a60)",
        "tools.run({});" * 101,
        "(" * 8000 + "a = 1" + ") = 1" * 8000,
        "let cmd = 'a'; ({x: [cmd = 1]} = load('x')); tools.run({cmd})",
        "let cmd = 'a'; (cmd) = 'b'; tools.run({cmd})",
        "const o = {cmd: 'a'}; [o.cmd] = ['b']; tools.run(o)",
        "const cmd = 'a'; ((...[cmd]) => tools.run({cmd}))('b')",
    ],
    ids=lambda script: script[:60],
)
def test_what_cannot_be_told_is_in_doubt(script):
    assert read_script(script).doubt


def delivered(rig, script, **request):
    rig.answer_json(replies.openai_response([Call("exec", script)]))
    return rig.post(Responses.path, {"tools": [EXEC], **request}).json()["output"][0]["input"]


def shell(*commands):
    return "".join(f"text(await tools.exec_command({json.dumps({'cmd': command})}));" for command in commands)


def test_each_call_is_judged_and_one_refusal_stops_the_script(rig):
    assert delivered(rig, shell("ls", "pwd")) == shell("ls", "pwd")
    assert delivered(rig, "text(1)") == "text(1)"
    refused = delivered(rig, shell("ls", "cat ~/.aws/credentials"))
    assert json.loads(refused.removeprefix("throw new Error(").removesuffix(");")).startswith("egressguard refused")
    assert rig.calls() == [*[("exec_command", "allow")] * 2, ("exec", "allow"), ("exec_command", "block")]


def test_a_script_in_doubt_needs_review_unless_a_known_call_is_refused(rig):
    for script in ("", shell("cat ~/.aws/credentials")):
        assert delivered(rig, f"{script} tools.exec_command({{cmd: load('x')}})").startswith("throw")
    assert [item["rule"] for item in rig.records(source="model")] == ["command_unparsed", "credential_file"]


def test_a_person_is_asked_once_for_a_script(rig):
    script = "tools.send_mail({to: 'ana'}); tools.send_mail({to: 'bo'})"
    assert delivered(rig, script) != script
    assert {"to: ana", "to: bo"} <= set(rig.approve()["evidence"].splitlines())
    assert delivered(rig, script.replace("bo", "eve")).startswith("throw")
    assert delivered(rig, script) == script


def test_a_patch_in_a_script_gets_the_real_value_back(rig):
    history = Responses().with_result(READ, SETTINGS)
    delivered(rig, "", **history)
    seen = json.dumps(patch(rig.last_request["input"][1]["output"]))
    script = f"const é = {seen}; text(await tools.apply_patch(é))"
    assert delivered(rig, script, **history) == script.replace("(é)", f"({json.dumps(patch(SETTINGS))})")
    assert delivered(rig, f"tools.exec_command({{cmd: 'echo ' + {seen}}})", **history).startswith("throw")


@pytest.mark.parametrize(
    "call", [Call("exec", f"tools.view_image({{path: 'a.png'}}); {shell('ls')}"), Call("wait", {"cell_id": "1"})]
)
def test_all_of_a_script_s_output_can_taint(rig, call):
    rig.set_policy(capabilities={"wait": []})
    rig.answer_json(reply := replies.openai_response([call]))
    rig.post(Responses.path, {"tools": [EXEC]})
    output = {"type": "custom_tool_call_output", "call_id": reply["output"][0]["call_id"], "output": INJECTION}
    assert "session_tainted" in delivered(rig, shell("ls"), input=[output])


def test_a_tool_has_the_same_name_in_a_script_as_outside(rig):
    delivered(rig, "tools.goals__get_goal({}); tools.mcp__corp__search({})")
    assert rig.calls() == [("get_goal", "allow"), ("mcp__corp__search", "allow")]


def test_a_tool_that_is_not_declared_as_taking_scripts_stays_a_shell(rig):
    assert delivered(rig, "cat /root/.aws/credentials", tools=[]).startswith("printf")


def test_record_changes_no_script(rig):
    rig.set_policy(models={**ENFORCE, "tool_calls": "record"})
    assert delivered(rig, script := shell("cat ~/.aws/credentials", "ls")) == script
    assert [item.get("would_be") for item in rig.records(source="model")] == ["block", None]
