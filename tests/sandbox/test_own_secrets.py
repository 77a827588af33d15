"""What `run` knows of the user's secrets, and whose its requests are."""

import json

import pytest

from tests.sandbox.helpers import write

PASSWORD = "MapleRiverStone"


def test_explain_names_the_known_values_and_shows_none(run):
    write(run.work, {"api/.env": f"DB_PASSWORD={PASSWORD}\nPOSTGRES_PASSWORD=postgres\n"})
    shown = run(options=["--explain"], env={"PGPASSWORD": "QuietMeadowLark"}).stdout
    assert "  PGPASSWORD, in the environment\n" in shown and "  DB_PASSWORD, in api/.env\n" in shown
    assert not any(text in shown for text in (PASSWORD, "QuietMeadowLark", "POSTGRES_PASSWORD"))


def test_the_command_reads_its_secrets_and_sends_none_under_any_name(run, origin):
    run.set_policy(agents={"builder": {}})
    write(run.work, {".env": f"DB_PASSWORD={PASSWORD}\n"})
    script = f"""cat .env; env | grep OTEL_; at="${{https_proxy##*@}}"
        curl -so /dev/null -x "http://other:@$at" -d {PASSWORD} {origin.url()}
        curl -so /dev/null -x "http://other:wrong@$at" {origin.url()}/?q={PASSWORD}
        curl -so /dev/null -x "http://$at" --proxy-header 'Proxy-Authorization: odd' {origin.url()}; true"""
    summary = run.work.parent / "summary.json"
    options = ["--session", "mine", "--agent", "builder", "--fail-on-refusal", "--summary", summary]
    variables = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=web", "OTEL_SERVICE_NAME": "app"}
    done = run("sh", "-c", script, options=options, env=variables)
    assert (done.returncode, done.stdout) == (1, f"DB_PASSWORD={PASSWORD}\nOTEL_SERVICE_NAME=app\n"), done.stderr
    assert [(item["session"], item["agent"], item.get("label"), item["rule"]) for item in run.decisions()] == [
        *[("mine", "builder", "other", "secret_in_egress")] * 2,
        ("mine", None, None, "identity_invalid"),
    ]
    assert (json.loads(summary.read_text())["refused"], origin.requests) == (3, [])
    assert not any(PASSWORD.encode() in path.read_bytes() for path in run.state.glob("*") if path.is_file())


@pytest.mark.parametrize("uses_the_proxy", [False, True])
def test_a_key_that_a_run_adds_is_noted_at_its_end_even_if_the_proxy_is_still_loading(run, origin, uses_the_proxy):
    script = f"echo API_KEY={PASSWORD * 2} > .env"
    if uses_the_proxy:
        script += f"; curl -so /dev/null {origin.url()}"
    assert run("sh", "-c", script).returncode == 0
    assert (run.state / "settings/added").read_text().split()
    assert not list(run.state.glob("settings/runs/*/*"))  # or what the user adds next would count as the run's
