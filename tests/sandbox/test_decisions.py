"""What the sandbox decides, with no socket and no command."""

import os
import socket
import struct
from ipaddress import ip_address

import pytest
from mitmproxy import dns

from egressguard import Policy, PolicyError
from egressguard.analysis.lint import lint
from egressguard.catalog.git_settings import is_harmless
from egressguard.core.decision import Action
from egressguard.sandbox.files import home
from egressguard.sandbox.network.capture import is_closed, remote_target
from egressguard.sandbox.network.dns import STAND_INS, StandIns
from egressguard.sandbox.process import machine
from egressguard.traffic.secrets import Secrets
from tests.sandbox.helpers import write
from tests.support.commands import egressguard

REFUSED = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"


def ask(names, name, kind=dns.types.A):
    query = dns.DNSMessage(
        **dict.fromkeys(("authoritative_answer", "truncation", "recursion_available"), False),
        id=7,
        query=True,
        op_code=0,
        recursion_desired=True,
        reserved=0,
        response_code=0,
        questions=[dns.Question(name, kind, dns.classes.IN)],
        answers=[],
        authorities=[],
        additionals=[],
    ).packed
    return query, dns.DNSMessage.unpack(names.answer(query))


def test_each_name_gets_one_stand_in_and_nothing_else_is_answered():
    names = StandIns()
    first, second, again = (ask(names, name)[1].answers[0].ipv4_address for name in ("a.test", "b.test", "a.test"))
    assert (first == again != second, first in STAND_INS, names.name_of(second)) == (True, True, "b.test")
    assert str(ask(names, "app.localhost")[1].answers[0].ipv4_address) == "127.0.0.1"
    for kind in (dns.types.AAAA, dns.types.TXT):
        query, reply = ask(names, "a.test", kind)
        assert (reply.id, reply.response_code, reply.answers) == (7, dns.response_codes.NOERROR, [])
    assert [names.answer(query[:size]) for size in range(len(query))] == [None] * len(query)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("127.0.0.9", None),
        ("0.0.0.0", None),
        ("::1", None),
        ("::ffff:127.0.0.1", None),
        ("::ffff:198.18.0.1", "198.18.0.1"),
        ("169.254.169.254", "169.254.169.254"),
        ("2001:db8::1", "2001:db8::1"),
    ],
)
def test_every_address_but_loopback_is_the_proxys_to_judge(address, expected):
    packed = ip_address(address).packed
    family, rest = (socket.AF_INET, packed + bytes(8)) if len(packed) == 4 else (socket.AF_INET6, bytes(4) + packed)
    assert remote_target(struct.pack("=H", family) + (80).to_bytes(2) + rest) == (
        expected and (ip_address(expected), 80)
    )


@pytest.mark.parametrize(
    ("keys", "host", "port", "closed"),
    [
        ("allowed_domains: [a.test]", "a.test", 22, True),
        ("allowed_domains: [a.test]", "b.test", 443, False),
        ("allowed_domains: ['a.test:*']", "a.test", 22, False),
        ("allowed_domains: [a.test]\nmode: monitor", "a.test", 22, False),
        ("presets: [github]\ntcp_hosts: ['github.com:22']", "github.com", 22, False),
        ("tcp_hosts: ['a.test:22']", "a.test", 23, True),
        ("tcp_hosts: ['a.test:22']\nblocked_domains: [a.test]", "a.test", 22, True),
        ("tcp_hosts: ['*:22']", "169.254.169.254", 22, True),
        ("rules: [{action: allow, tool: http.get, resource: 'https://a.test:8443/x'}]", "a.test", 8443, False),
        ("rules: [{action: allow, tool: http.get, resource: 'https://a.test:8443/x'}]", "a.test", 8444, True),
    ],
)
def test_a_port_is_closed_if_nothing_could_pass_there(keys, host, port, closed):
    assert is_closed(Policy.from_yaml(f"name: test\n{keys}").ruleset(), host, port) == closed


def test_address_rules_apply_to_tcp_hosts():
    ruleset = Policy(name="test", tcp_hosts=["db.test:5432"]).ruleset()
    assert ruleset.judge_tunnel("db.test", 5432).action is Action.ALLOW
    found = ruleset.judge_addresses("db.test", 5432, ["10.0.0.5", "169.254.169.254"])
    assert [item.rule for item in found] == ["egress_private_address", "egress_metadata_endpoint"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("tcp_hosts: [github.com]", "needs one port"),
        ("tcp_hosts: ['169.254.169.254:80']", "metadata"),
        ("presets: [anthropic]\ntcp_hosts: ['api.anthropic.com:443']", "relayed unread"),
        ("sandbox: {host_ports: [70000]}", "1 to 65535"),
        ("sandbox: {readonly: [a]}", "did you mean read_only"),
        ("sandbox: {hide: [\u201c~/a\u201d]}", "curly quote"),
    ],
)
def test_a_bad_opening_is_refused_with_its_cause(keys, cause):
    with pytest.raises(PolicyError, match=cause):
        Policy.from_yaml(f"name: test\n{keys}")


def test_only_false_turns_containment_off_and_no_later_file_can_say_it(tmp_path):
    policies = [Policy.from_yaml(f"name: test\n{keys}") for keys in ("", "sandbox:", "sandbox: true", "sandbox: false")]
    assert [policy.containment is not None for policy in policies] == [True, True, True, False]
    assert Policy(**policies[-1].model_dump(exclude_defaults=True)).containment is None
    write(
        tmp_path,
        {"base.yaml": "name: base\nsandbox: {}\n", "own.yaml": "name: own\nextends: [base.yaml]\nsandbox: false"},
    )
    with pytest.raises(PolicyError, match="would loosen the base"):
        Policy.from_file(tmp_path / "own.yaml")


def test_audit_lists_each_opening_as_unscanned():
    sandbox = {"host_ports": [5432], "publish": [3000], "sockets": ["$SSH_AUTH_SOCK"]}
    problems = lint(Policy(name="test", sandbox=sandbox, tcp_hosts=["github.com:22"]))
    places = [problem.where for problem in problems if problem.kind == "unscanned"]
    assert places == ["tcp_hosts", "sandbox.host_ports", "sandbox.publish", "sandbox.sockets"]


def test_credentials_are_found_where_a_variable_has_moved_them(tmp_path, monkeypatch):
    moved = {"CODEX_HOME": "auth.json", "XDG_CONFIG_HOME": "hub", "HF_HOME": "token"}
    for variable, name in moved.items():
        monkeypatch.setenv(variable, str(tmp_path))
        (tmp_path / name).touch()
    monkeypatch.setattr(home, "_moves", home._moves.__wrapped__)
    assert {path.name for path, _ in home.credentials([]) if path.parent == tmp_path} == set(moved.values())


HARMLESS = """user.name=A branch.a.b.remote=origin branch.x.merge=refs/heads/x remote.origin.url=git@a.test:b.git
    remote.o.url=https://a.test/b remote.o.url=ssh://[::1]/b pull.ff=only commit.gpgsign=true core.fsmonitor=false"""
PROGRAMS = """core.pager=x core.editor=x core.askpass=x core.gitproxy=x core.worktree=/ core.alternaterefscommand=x
    pager.log=x alias.a=!log credential.helper=x diff.external=x diff.a.textconv=x merge.a.driver=x gpg.program=x
    gpg.ssh.defaultkeycommand=x sequence.editor=x remote.o.uploadpack=x remote.o.vcs=x remote.o.url=ext::x
    remote.o.pushurl=odd://x branch.a.remote=ext::x submodule.a.update=!x url.ext::x.insteadof=https init.templatedir=x
    includeif.onbranch:a.path=x gc.recentobjectshook=x hook.a.command=x trailer.a.cmd=x protocol.ext.allow=always
    branch.a.mergeoptions=-sx pull.twohead=x lfs.customtransfer.a.path=x some.future=x
    remote.o.url=./a:b remote.o.url=file:///a rebase.instructionformat=x"""


def test_a_git_setting_is_harmless_only_if_it_is_known_to_be():
    settings = [*HARMLESS.split(), *PROGRAMS.split()]
    assert [item for item in settings if is_harmless(*item.split("="), "origin".__eq__)] == HARMLESS.split()


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "{ userns, }' | sudo tee /etc/apparmor.d/bwrap"),
        ("kernel/unprivileged_userns_clone", "0", "sysctl -w kernel.unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", "0", "sysctl -w user.max_user_namespaces="),
    ],
)
def test_run_and_doctor_give_the_remedy_for_refused_namespaces(tmp_path, monkeypatch, setting, value, remedy):
    write(
        tmp_path,
        {
            setting: f"{value}\n",
            "bwrap": f"#!/bin/sh\necho '{REFUSED}' >&2; exit 1\n",
        },
    )
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(machine, "_SETTINGS", tmp_path)
    result = egressguard("doctor")
    assert (result.code, "RTM_NEWADDR" in result.out, remedy in result.out) == (1, True, True)
    assert remedy in str(machine.NoIsolation(REFUSED))


def test_each_file_of_a_protected_folder_is_a_protected_value(tmp_path):
    write(tmp_path, {"deep/key": "a value to protect", "flag": "1"})
    policy = Policy(name="test", secrets={"protect_files": [str(tmp_path)]})
    assert "to protect" not in Secrets.load(policy, bytes(32), strict=True).scanner.mask("x a value to protect x")
    write(tmp_path, {f"many/{number}": "" for number in range(1000)})
    with pytest.raises(PolicyError, match="more than 1000 files"):
        Secrets.load(policy, bytes(32), strict=True)
