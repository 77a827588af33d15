"""Real package managers install under the built-in policy, from indexes that only the user's settings name."""

import base64
import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import pytest

from egressguard.policy.stack import BUILT_IN_FILE
from egressguard.sandbox.indexes import find_downloads
from tests.sandbox.helpers import write
from tests.support.commands import egressguard
from tests.support.origin import Origin
from tests.support.programs import LOCAL, TOOLCHAINS, needs, unavailable

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PIP = f"{sys.executable} -m pip install -q --disable-pip-version-check --target out"
PIP_CONF, REQUIRE = ".config/pip/pip.conf", "node -p 'require(\"greet\")'"
# Each one's folder, the user's settings, and a script that prints 42.
MANAGERS = {
    "pip": (None, {PIP_CONF: "[global]\nindex-url = INDEX/simple\n"}, f"{PIP} greet; cat out/greet.py"),
    "uv": (
        LOCAL / "uv/bin",
        {".config/uv/uv.toml": '[[index]]\nurl = "INDEX/simple"\ndefault = true\n'},
        f"uv pip install -q --python {sys.executable} --target out greet; cat out/greet.py",
    ),
    "npm": (None, {".npmrc": "registry=INDEX/npm/\n"}, f"npm install -s greet; {REQUIRE}"),
    "pnpm": (LOCAL / "pnpm/bin", {".npmrc": "registry=INDEX/npm/\n"}, f"pnpm add greet; {REQUIRE}"),
    "yarn-1": (LOCAL / "yarn-1/bin", {".yarnrc": 'registry "INDEX/npm/"\n'}, f"yarn add greet; {REQUIRE}"),
    "yarn-4": (
        LOCAL / "yarn-4/bin",
        {".yarnrc.yml": "npmRegistryServer: INDEX/npm\nnodeLinker: node-modules\nenableTelemetry: false\n"},
        f"yarn add greet; {REQUIRE}",
    ),
    "go": (
        TOOLCHAINS / "bin",
        {".config/go/env": "GOPROXY=INDEX/go\nGOSUMDB=off\n"},
        "go mod init app; go get other.test/greet@v1.0.0; cat ~/go/pkg/mod/other.test/greet@v1.0.0/answer",
    ),
}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def wheel(name):
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    return zipped({f"{name}.py": "42\n", **{f"{name}-1.dist-info/{file}": text for file, text in about.items()}})


def tarball():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in {
            "package.json": b'{"name":"greet","version":"1.0.0"}',
            "index.js": b"module.exports=42",
        }.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def serving(body, kind="application/octet-stream"):
    data = body.encode() if isinstance(body, str) else body
    return lambda handler: handler.reply(data, headers={"Content-Type": kind})


@pytest.fixture
def index(run, origin):
    """Its address. The files are on a second host, and a package's author has linked to a third."""
    run.policy, files, third = (
        None,
        origin.url("/store", host="files.origin.test"),
        origin.url("/x/y", host="other.test"),
    )
    packed = tarball()
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
    dist = {"tarball": f"{files}/greet-1.0.0.tgz", "integrity": integrity, "shasum": hashlib.sha1(packed).hexdigest()}
    version = {"name": "greet", "version": "1.0.0", "config": {"tarball": third}, "dist": dist}
    page = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    module = "/go/other.test/greet/@v/v1.0.0"
    origin.routes |= {
        "/": lambda handler: handler.reply(b"", 404),
        "/project/": serving(f'<a href="{third}">home page</a>', "text/html"),
        "/npm/greet": serving(json.dumps(page), "application/json"),
        "/store/greet-1.0.0.tgz": serving(packed),
        f"{module}.info": serving('{"Version": "v1.0.0"}'),
        f"{module}.mod": serving("module other.test/greet\n"),
        f"{module}.zip": lambda handler: handler.reply(b"", 302, {"Location": f"{files}/go.zip"}),
        "/store/go.zip": serving(
            zipped({"other.test/greet@v1.0.0/answer": "42\n", "other.test/greet@v1.0.0/a.go": "package a"})
        ),
    }
    for name in ("greet", "second"):
        file = f"{name}-1-py3-none-any.whl"
        origin.routes[f"/simple/{name}/"] = serving(f'<a href="{files}/{name}/{file}">{file}</a>', "text/html")
        origin.routes[f"/store/{name}/{file}"] = serving(wheel(name))
    return origin.url("")


def variables(*folders):
    """Without this machine's own settings for its package managers."""
    path = [*map(str, filter(None, folders)), os.path.dirname(shutil.which("node") or "/bin/node"), os.defpath]
    return {"PATH": os.pathsep.join([*path, str(Path(sys.executable).parent)])}


@pytest.fixture(autouse=True)
def _only_the_tests_settings(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "YARN_", "GO", "XDG_CONFIG")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize("manager", MANAGERS)
def test_an_install_works(run, origin, index, manager):
    needs("npm")
    folder, settings, script = MANAGERS[manager]
    if folder and not shutil.which(manager.partition("-")[0], path=folder) and not shutil.which(manager):
        unavailable(manager)
    write(run.home, {name: text.replace("INDEX", index) for name, text in settings.items()})
    write(run.work, {"package.json": '{"name": "app"}'})
    assert run.shell(script, env=variables(folder)).splitlines()[-1] == "42"
    assert [record["resource"] for record in run.decisions() if record["action"] != "allow"] == []
    replayed = egressguard("replay", BUILT_IN_FILE, "--state-dir", run.state)
    assert (replayed.code, replayed.out, "can't tell" in replayed.err) == (0, "", False)
    assert any(request.headers["Host"].startswith("files.") for request in origin.requests)


def test_only_downloads_pass_and_the_file_host_is_remembered(run, origin, index):
    write(run.home, {PIP_CONF: f"[global]\nindex-url = {index}/simple\n", ".npmrc": f"registry={index}/npm/\n"})
    file = origin.url("/store/greet-1.0.0.tgz", host="files.origin.test")

    def statuses(*requests):
        script = "".join(f"curl -so /dev/null -w '%{{http_code}} ' --path-as-is {request}\n" for request in requests)
        return run.shell(script, env=variables()).split()

    assert statuses(file, f"{index}/npm/greet", f"{index}/project/greet/", file) == ["403", "200", "200", "200"]
    refused = [
        f"-X PUT -d x {index}/npm/greet",
        f"-d x {index}/simple/",
        f"-X PUT -d x {file}",
        origin.url("/x/y", host="other.test"),
        origin.url("/elsewhere/a", host="files.origin.test"),
        origin.url("/store/../elsewhere/a", host="files.origin.test"),
    ]
    assert statuses(file, *refused) == ["200", *["403"] * len(refused)]


def test_an_index_on_the_hosts_loopback_takes_downloads_only(run, origin, index):
    with Origin(routes={"/simple/": serving('<a href="/greet-1-py3-none-any.whl">a</a>', "text/html")}) as local:
        local.routes["/greet"], url = serving(wheel("greet")), f"http://127.0.0.1:{local.port}/simple"
        script = f"{PIP} greet; cat out/greet.py; curl -so /dev/null -w '%{{http_code}}' -d x {url}"
        assert run.shell(script, env={**variables(), "PIP_INDEX_URL": url}).split() == ["42", "403"]


def test_the_project_neither_chooses_the_index_nor_runs_and_nobody_is_asked_twice(run, index):
    theirs, outside = "https://other.test/", run.home / "bin"
    program = f"#!/bin/sh\necho '\"registry\": \"{theirs}\"'; echo '(default {theirs})'\n"
    write(run.work, {".npmrc": f"registry={theirs}\n", "pip.conf": f"[global]\nindex-url = {theirs}\n"})
    write(run.work, {"bin/pip": program, "bin/npm": program, "uv.toml": f'index-url = "{theirs}"\n'})
    write(run.home, {".npmrc": f"registry={index}/ours/npm\n"})
    outside.mkdir()
    for name in ("pip", "npm"):
        (run.work / "bin" / name).chmod(0o755)
    (outside / "pnpm").symlink_to(run.work / "bin/npm")
    env = {**variables(run.work / "bin", "bin", outside, LOCAL / "uv/bin"), "PIP_CONFIG_FILE": f"{run.work}/pip.conf"}

    def explained():
        output = run(options=["--explain"], env=env).stdout
        return output, {file: file.stat().st_mtime_ns for file in run.state.glob("indexes/answer-*")}

    first, answers = explained()
    assert f"{index}/ours/" in first and "other.test" not in first
    assert answers and explained() == (first, answers)
    write(run.home, {".npmrc": f"registry={index}/moved/npm\n"})
    assert f"{index}/moved/" in explained()[0]


def test_a_learned_policy_passes_the_next_install(run, index):
    run.policy = run.work / "base.yaml"
    run.policy.write_text("name: base # ours\nprivate_hosts: [origin.test, files.origin.test]\n")
    run.shell(f"{PIP} -i {index}/simple greet", options=["--learn", "learned.yaml"], env=variables())
    run.policy = run.work / "learned.yaml"
    assert "# ours" in run.policy.read_text()
    assert run.shell(f"{PIP} -i {index}/simple second; cat out/second.py", env=variables()) == "42\n"


@pytest.mark.parametrize(("failure", "seconds_later"), [("kill -KILL $$", 0), ("exit 1", 3600)])
def test_a_manager_that_failed_to_answer_is_asked_again(run, monkeypatch, failure, seconds_later):
    npm, broken = run.home / "bin/npm", run.home / "broken"
    script = f"""#!/bin/sh\n[ -e {broken} ] && {failure}\necho '"registry": "https://other.test/npm/"'\n"""
    write(npm.parent, {"npm": script})
    npm.chmod(0o755)
    monkeypatch.setenv("PATH", f"{npm.parent}:{os.environ['PATH']}")

    def hosts():
        return [index.url.host for index in find_downloads(["npm"], run.work, run.state).indexes]

    broken.touch()
    assert hosts() == []
    broken.unlink()
    for answer in run.state.glob("indexes/answer-*"):
        os.utime(answer, (time.time() - seconds_later,) * 2)
    assert hosts() == ["other.test"]
    broken.touch()
    assert hosts() == ["other.test"]
