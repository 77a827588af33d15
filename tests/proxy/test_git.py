"""Real git, through the running proxy, against `git http-backend`."""

import gzip
import random
import subprocess
from types import SimpleNamespace

import pytest

from tests.support.git_server import SETTINGS, git_route
from tests.support.proxy import clean_environment
from tests.support.tokens import fake, fill

TOKEN = fake("github_token")
SOURCE = "".join(f"setting_{number} = {number * 7919}\n" for number in range(300))


class Repositories:
    """A bare repository behind the origin, and a working copy that reaches it through the proxy."""

    def __init__(self, folder, proxy, origin, object_format="sha1"):
        self.root, self.bare, self.work = folder, folder / "app.git", folder / "work"
        self.url = origin.url("/app.git")
        self.env = clean_environment(https_proxy=proxy.url, GIT_SSL_CAINFO=str(proxy.ca_file), **SETTINGS)
        origin.routes["/app.git"] = git_route(folder)
        for arguments in (["--bare", self.bare], [self.work]):
            self.git("init", "-b", "main", f"--object-format={object_format}", *arguments, cwd=folder)
        self.git("config", "http.receivepack", "true", cwd=self.bare)
        self.git("config", "receive.advertisePushOptions", "true", cwd=self.bare)
        self.commit({"src/settings.py": SOURCE})
        self.git("push", self.bare, "main")

    def git(self, *arguments, cwd=None, check=True, stdin=None):
        command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@origin.test", *arguments]
        result = subprocess.run(
            command, cwd=cwd or self.work, env=self.env, input=stdin, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stderr
        return result

    def commit(self, files, message="Change things"):
        for name, content in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", ".")
        self.git("commit", "--allow-empty", "-m", message)

    def refs(self):
        return self.git("for-each-ref", cwd=self.bare).stdout

    def refused_push(self, *arguments):
        """What git prints, once it is known that the server took nothing."""
        before = self.refs(), self.git("count-objects", "-v", cwd=self.bare).stdout
        result = self.git("push", self.url, *arguments, check=False)
        assert result.returncode == 1, result.stderr
        assert (self.refs(), self.git("count-objects", "-v", cwd=self.bare).stdout) == before
        assert TOKEN not in result.stderr
        return result.stderr


@pytest.fixture
def repos(tmp_path, proxy, origin):
    return Repositories(tmp_path, proxy, origin)


def test_a_clone_with_400_refs(repos, origin):
    commit = "commit refs/heads/b{0}\ncommitter T <t@origin.test> {0} +0000\ndata 0\nfrom refs/heads/main^0\n\n"
    repos.git("fast-import", "--quiet", cwd=repos.bare, stdin="".join(map(commit.format, range(400))))
    repos.git("clone", repos.url, "copy", cwd=repos.root)
    assert repos.git("branch", "-r", cwd=repos.root / "copy").stdout.count("origin/b") == 400
    assert "gzip" in [request.headers["Content-Encoding"] for request in origin.requests]


def test_a_push_over_1_mib_passes_and_with_a_secret_at_its_end_does_not(repos, origin):
    repos.commit({"weights.bin": random.Random(0).randbytes(1_500_000)})
    repos.git("push", repos.url, "main")
    assert repos.git("rev-parse", "main").stdout.strip() in repos.refs()
    assert origin.requests[-1].headers["Transfer-Encoding"] == "chunked" or len(origin.requests[-1].body) > 1 << 20
    repos.commit({"more.bin": random.Random(1).randbytes(1_500_000) + TOKEN.encode()})
    assert "file more.bin" in repos.refused_push("main")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_secret_in_a_new_file_is_refused_by_its_path_even_after_it_is_deleted(tmp_path, proxy, origin, object_format):
    repos = Repositories(tmp_path, proxy, origin, object_format)
    repos.commit({"deploy/prod/.env": f"GITHUB_TOKEN={TOKEN}\n"})
    repos.commit({"deploy/prod/.env": ""})
    printed = repos.refused_push("main")
    assert "[remote rejected] main -> main (egressguard secret_in_egress: " in printed
    assert "github_token" in printed
    assert "file deploy/prod/.env" in printed


def gzipping(route):
    def serve(handler):
        def reply(body, status, headers):
            handler.reply(gzip.compress(body), status, {**headers, "Content-Encoding": "gzip"})

        route(SimpleNamespace(received=handler.received, reply=reply))

    return serve


@pytest.mark.parametrize("variant", ["version 0", "version 1", "version 2", "gzip"])
def test_a_password_that_replaces_a_placeholder_in_a_file_that_the_server_has(repos, origin, variant):
    if variant == "gzip":
        origin.routes["/app.git"] = gzipping(origin.routes["/app.git"])
    else:
        repos.git("config", "protocol.version", variant[-1])
    repos.commit({".env": f"{SOURCE}DB_PASSWORD=changeme\n{SOURCE}"})
    repos.git("push", repos.url, "main")
    repos.commit({".env": f"{SOURCE}DB_PASSWORD=changeme\n{SOURCE}DEBUG=1\n"})
    repos.git("push", repos.url, "main")
    repos.commit({".env": f"{SOURCE}DB_PASSWORD={fill('<a24>')}\n{SOURCE}DEBUG=1\n"})
    printed = repos.refused_push("main")
    assert "secret_in_egress" in printed
    assert "file .env" in printed


def test_a_thin_pack_from_a_client_that_was_not_told_is_refused_with_the_remedy(repos, proxy):
    old = repos.git("rev-parse", "main").stdout.strip()
    repos.commit({"src/settings.py": f"{SOURCE}debug = 1\n"})
    new = repos.git("rev-parse", "main").stdout.strip()
    packing = ["git", "pack-objects", "--thin", "--revs", "--stdout"]
    pack = subprocess.check_output(packing, input=f"{new}\n^{old}\n".encode(), cwd=repos.work, env=repos.env)
    update = f"{old} {new} refs/heads/main\0report-status".encode()
    with proxy.client() as client:
        response = client.post(
            f"{repos.url}/git-receive-pack", content=b"%04x%s0000%s" % (len(update) + 4, update, pack)
        )
    assert response.headers["X-Egressguard-Rule"] == "request_unreadable"
    assert "--no-thin" in response.text
    assert old in repos.refs()


def test_the_first_push_to_an_empty_repository_and_one_from_a_shallow_clone(repos):
    repos.git("update-ref", "-d", "refs/heads/main", cwd=repos.bare)
    repos.commit({})
    repos.git("push", repos.url, "main")
    repos.git("clone", "--depth=1", repos.url, "shallow", cwd=repos.root)
    repos.work = repos.root / "shallow"
    repos.commit({"src/settings.py": f"{SOURCE}debug = 1\n"})
    repos.git("push")
    assert repos.git("rev-parse", "main").stdout.strip() in repos.refs()


def test_a_delta_is_joined_to_its_base_in_the_pack(repos):
    text = SOURCE.replace("setting", "option")
    repos.commit({"options.py": f"{text}token = '{TOKEN}'\n"})
    repos.commit({"options.py": f"{text}token = '{TOKEN[:30]}'\n{text}"})
    assert "file options.py" in repos.refused_push("main")


def test_a_secret_in_a_message_a_ref_or_a_push_option(repos):
    repos.commit({})
    assert "secret_in_egress" in repos.refused_push("main", "-o", f"note={TOKEN}")
    assert repos.git("push", repos.url, f"main:{TOKEN}", check=False).returncode == 1
    repos.commit({}, f"Use {TOKEN}")
    assert ", commit " in repos.refused_push("main")
    assert TOKEN not in repos.refs()


def test_a_rule_keeps_an_agent_off_main(repos, proxy):
    proxy.set_policy({"rules": [{"action": "deny", "tool": "git.push", "resource": "refs/heads/main"}]})
    repos.commit({"notes.txt": "hello"})
    assert "(egressguard policy_rule: pushing refs/heads/main " in repos.refused_push("main")
    assert "refs/heads/main" in repos.refused_push("main:feature", "main")
    assert "policy_rule" in repos.refused_push(":main")
    repos.git("push", repos.url, "main:feature")
    assert "refs/heads/feature" in repos.refs()
    repos.git("push", repos.url, ":feature")
    assert "refs/heads/feature" not in repos.refs()


def test_an_allow_rule_narrows_pushes_to_its_refs(repos, proxy):
    proxy.set_policy({"rules": [{"action": "allow", "tool": "git.push", "resource": "refs/heads/agent/*"}]})
    repos.git("push", repos.url, "main:agent/fix")
    assert "refs/heads/agent/fix" in repos.refs()
    assert "refs/heads/other is not one" in repos.refused_push("main:other")
