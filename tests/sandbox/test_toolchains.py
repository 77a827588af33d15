"""Projects build offline, with toolchains and packages that live in the hidden home."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.sandbox.helpers import commit, contents, write
from tests.support.programs import TOOLCHAINS, needs, unavailable

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), pytest.mark.parametrize("user", [None], indirect=True)]


def install(source, place, *parts):
    """As a copy, so that nothing of it is found outside the home."""
    if not source.exists():
        unavailable(source.name)
    for part in parts or ".":
        (place / part).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-rLT", source / part, place / part], stderr=subprocess.DEVNULL)
    return place


def program(path, script):
    write(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def build(user, script, *folders, **variables):
    write(user.home, {"Documents/taxes": ""})
    path = os.pathsep.join([*map(str, folders), "/usr/bin", "/bin"])
    before = set(user.home.rglob("*"))
    variables = {"PATH": path, "CARGO_HOME": "", "RUSTUP_HOME": "", "PYENV_ROOT": "", "JAVA_HOME": "", **variables}
    output = user.shell(f"test ! -e ~/Documents; {script}", env=variables)
    assert set(user.home.rglob("*")) - before <= {user.home / ".config", user.home / ".config/egressguard"}
    return output.splitlines()[-1]


def test_python_from_pyenv(user):
    version = install(Path(sys.base_prefix), user.home / ".pyenv/versions/3", "bin/python3")
    ignored = shutil.ignore_patterns("site-packages", "test", "__pycache__", "*.a")
    library = f"lib/python3.{sys.version_info.minor}"
    shutil.copytree(Path(sys.base_prefix, library), version / library, ignore=ignored)
    program(user.home / ".pyenv/shims/python", f'exec {version}/bin/python3 "$@"')
    with zipfile.ZipFile(user.work / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "import os; print(os.__file__)")
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greet-1.dist-info/RECORD", "")
    write(user.home, {".config/pip/pip.conf": f"[global]\nfind-links = {user.work}\n"})
    script = "unset PIP_CONFIG_FILE PIP_FIND_LINKS; python -m venv .venv; cd .venv/bin"
    script += "; ./pip install -q --no-index greet; ./python -m greet"
    assert build(user, script, user.home / ".pyenv/shims") == f"{version}/{library}/os.py"


def test_node_from_nvm_with_a_package_from_the_hosts_cache(user):
    node = install(TOOLCHAINS, user.home / ".nvm/versions/node/v22", "bin/node", "lib/node_modules/npm")
    for library in [
        *TOOLCHAINS.glob("lib/libnode*"),
        *TOOLCHAINS.glob("lib/lib[uzicsg]*.so.?"),
        *TOOLCHAINS.glob("lib/libicu*.so.??"),
    ]:
        shutil.copy(library, node / "lib")
    (node / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    write(user.home / "greet", {"package.json": '{"name": "greet", "version": "1.0.0"}', "index.js": "exports.a = 42"})
    write(
        user.work, {"package.json": '{"scripts": {"build": "node -p \\"require(\'greet\').a + process.execPath\\""}}'}
    )
    user.outside(f"PATH={node}/bin:$PATH; npm pack -s ~/greet; npm i --offline ./greet-*; rm -r greet-* node_*")
    assert build(user, "npm ci --offline; npm run -s build", node / "bin") == f"42{node}/bin/node"


def test_go_with_a_module_from_the_hosts_cache(user):
    go = install(TOOLCHAINS / "go", user.home / ".local/go", "bin", "pkg", "src", "VERSION", "go.env")
    install(TOOLCHAINS, go, "bin/go")
    mirror = user.home / "mirror/origin.test/greet/@v"
    write(mirror, {"v1.0.0.mod": "module origin.test/greet\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(mirror / "v1.0.0.zip", "w") as module:
        module.writestr("origin.test/greet@v1.0.0/greet.go", "package greet\nconst Answer = 42\n")
    main = 'package main\nimport "origin.test/greet"\nfunc main() { println(greet.Answer) }\n'
    write(user.work, {"go.mod": "module app\ngo 1.21\nrequire origin.test/greet v1.0.0\n", "main.go": main})
    user.outside(f"GOPROXY=file://$HOME/mirror GONOSUMDB=origin.test {go}/bin/go mod tidy")
    assert build(user, "GOPROXY=off go build; ./app 2>&1", go / "bin") == "42"


def test_rust_from_rustup_with_a_crate_from_the_hosts_cache_and_vendored(user):
    needs("cc")
    rust = user.home / ".rustup/toolchains/stable"
    libraries = [str(path.relative_to(TOOLCHAINS)) for path in TOOLCHAINS.glob("lib/lib*.so*")]
    install(TOOLCHAINS, rust, "bin/cargo", "bin/rustc", "lib/rustlib", *(name for name in libraries if _is_rusts(name)))
    for name in ("cargo", "rustc"):
        program(user.home / ".cargo/bin" / name, f'exec {rust}/bin/{name} "$@"')
    crate = {"Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"\n', "src/lib.rs": "pub const ANSWER: u8 = 42;"}
    commit(user.home / "greet", {**crate, "tools/.vscode/tasks.json": "{}", ".mcp.json": "{}"})
    manifest = f'[package]\nname = "app"\nedition = "2021"\n[dependencies]\ngreet.git = "file://{user.home}/greet"\n'
    write(user.work, {"Cargo.toml": manifest, "src/main.rs": 'fn main() { println!("{}", greet::ANSWER) }'})
    user.outside("PATH=~/.cargo/bin:$PATH CARGO_HOME=~/.cargo cargo fetch -q")
    script = "cargo run -q --offline; mkdir .cargo; cargo vendor --offline > config; mv config .cargo/config.toml"
    assert build(user, script, user.home / ".cargo/bin") == "42"
    assert "greet/tools/.vscode/tasks.json" in contents(user.work / "vendor")
    assert build(user, "cargo run -q --offline", user.home / ".cargo/bin") == "42"


def _is_rusts(name):
    return any(word in name for word in ("rustc_driver", "LLVM", "libstd-"))


def test_java_from_sdkman_with_a_jar_from_mavens_repository(user):
    needs("javac")
    java = install(
        Path(shutil.which("javac")).resolve().parents[1], user.home / ".sdkman/candidates/java/17", "bin", "lib", "conf"
    )
    (java.parent / "current").symlink_to("17")
    write(user.home, {"Greet.java": "public class Greet { public static int answer = 42; }", ".m2/repository/a": ""})
    user.outside(f"cd; {java}/bin/javac Greet.java; {java}/bin/jar cf .m2/repository/greet.jar Greet.class")
    line = 'System.out.println(Greet.answer + System.getProperty("java.home"));'
    main = f"class App {{ public static void main(String[] words) {{ {line} }} }}"
    write(user.work, {"App.java": main})
    script = "export CLASSPATH=~/.m2/repository/greet.jar:.; javac App.java; java App"
    assert build(user, script, java.parent / "current/bin") == f"42{java}"
