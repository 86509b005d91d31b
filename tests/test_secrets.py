"""No password or key reaches anything that nearbench shows or stores."""

import zipfile
from pathlib import Path

import pytest

import nearbench
from conftest import FAKES, cli, fake
from nearbench.base.secrets import hide_params, hide_text

SECRETS = ["hunter2pw", "sk-l1vekey", "env-s3cret", "env-t0ken", "other-key9"]
PARAMS = {"url": "db://me:hunter2pw@host/x", "api_key": "sk-l1vekey"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:env-s3cret@host/db")
    monkeypatch.setenv("SERVICE_TOKEN", "env-t0ken")


def assert_none_leaked(*commands):
    contents = [(done.stdout + done.stderr).encode() for done in commands]
    for file in Path("out").rglob("*.*"):
        contents.append(file.read_bytes())
        if file.suffix == ".npz":
            contents += map(zipfile.ZipFile(file).read, zipfile.ZipFile(file).namelist())
    assert any(b"***" in content for content in contents)
    assert not [secret for secret in SECRETS for content in contents if secret.encode() in content]


@pytest.mark.processes
def test_a_run_its_log_its_report_and_its_diff(experiment):
    path = experiment(fake("Blabber", **PARAMS | {"api_key": ["sk-l1vekey", "other-key9"]}, fail=[False, True]))
    commands = [["run", path, "--out", "out"], ["report", "out", "--output", "out/r.md"], ["diff", "out", "out"]]
    assert_none_leaked(*(cli(*command) for command in commands))
    results = nearbench.load_results("out")
    assert results.status.tolist() == ["ok", "failed"] * 2 and results.params.is_unique
    assert "connecting to db://me:***@host/x" in Path("out", results.log[0]).read_text()


def test_tune_keeps_them_only_in_its_return_value(experiment):
    path = experiment(fake("Blabber", **PARAMS))
    assert nearbench.tune(path, 0.5, out="out").params == PARAMS
    with pytest.raises(ValueError, match=r"has \*\*\* where nearbench left out a secret"):
        nearbench.run("out/best.toml")
    assert_none_leaked()


@pytest.mark.processes
def test_a_study_a_check_and_a_mistake():
    flags = [f"--param={name}={value}" for name, value in PARAMS.items()] + ["--param=quiet=true"]
    study = ["knn", "iris", "-k", 1, "--repeats", 1, "--out", "out", "--index", f"{FAKES}:Blabber", *flags]
    check = ["check", f"{FAKES}:Blabber", *flags]
    done = [cli(*study), cli(*study, "--param=fail=true"), cli(*check, "--param=fail=true")]
    done.append(cli(*check, '--param=api_key=["other-key9"]'))
    assert [each.returncode for each in done] == [0, 1, 1, 2]
    assert_none_leaked(*done)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"url": "redis://:p@ss/w0rd@host:6379/0"}, {"url": "redis://:***@host:6379/0"}),
        ({"dsn": "host=db password='a b' user=me"}, {"dsn": "host=db password=*** user=me"}),
        ({"url": "https://host/v1?api-key=abc&n=3"}, {"url": "https://host/v1?api-key=***&n=3"}),
        ({"headers": {"Authorization": "Basic abc"}}, {"headers": {"Authorization": "***"}}),
        ({"password": 123456, "accessToken": "x"}, {"password": "***", "accessToken": "***"}),
        ({"index_key": "IVF4,Flat", "max_tokens": 5, "url": "http://host:80/a", "use_token": True}, None),
    ],
)
def test_what_counts_as_a_secret(given, shown):
    assert hide_params(given) == (shown or given)


def test_a_short_or_escaped_secret_in_a_message():
    assert hide_text("bad PW for PWD, p@ss", ["PW", "p%40ss"]) == "bad *** for PWD, ***"
