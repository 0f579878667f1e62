import os
from pathlib import Path

import pytest

from service import settings
from service.errors import InvalidOption


@pytest.fixture
def read(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GRAPHOPT_")]:
        monkeypatch.delenv(name)

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"GRAPHOPT_{name.upper()}", value)
        return settings.read()

    return read


@pytest.mark.parametrize("given", ["a,b", " a , b, ", "a,b\r", '"a,b"', "'a, b'", "a\r\nb\r\n"])
def test_keys_are_read_as_people_write_them(read, given):
    assert [key.get_secret_value() for key in read(api_keys=given).api_keys] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("cache_bytes", "1.5GB", 1_500_000_000),
        ("cache_bytes", '"2 GiB"\r', 2 << 30),
        ("cache_bytes", "4096", 4096),
        ("job_seconds", "0.125", 0.125),
        ("data_dir", "~/my models\r", Path.home() / "my models"),
        ("allowed_hosts", "Models.Example,*.lan", ["models.example", "*.lan"]),
        ("log_level", "DEBUG ", "debug"),
        ("private_results", "False\r", False),
    ],
)
def test_what_is_plain_is_read(read, name, given, meant):
    assert getattr(read(**{name: given}), name) == meant


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *[("api_keys", each) for each in ("sesame # prod key", "sesame prod", ",", " ", '""', "sesame;b", "${KEY}")],
        *[("api_keys", each) for each in ('["sesame"]', '"sesame","b"', "\ufeffsesame", "sesame,#old")],
        *[("cache_bytes", each) for each in ("1,5GB", "1,500MB", "1.500MB", "20 000", "1.5", "2GB or so", "-1")],
        *[("rate_limit", each) for each in ("often", "6,000/minute", "9/second;99/minute", "0/minute")],
        *[("redis_url", each) for each in ("redis+cluster://h", "redis://h/jobs", "redis://:sesame#1@h")],
        ("redis_url", "redis+sentinel://h/jobs?ssl_ca_certs=ca.pem"),
        ("max_jobs", "1.000"),
        ("job_seconds", "1.800"),
        ("data_dir", "$HOME/models"),
        ("data_dir", "/data # the large disk"),
        ("data_dir", "~nobody-at-all/models"),
        ("allowed_hosts", "https://models.example"),
        ("allowed_origins", "https://models.example/path"),
        ("mlflow_secret", "sesame"),
        ("private_results", "true"),
        ("apikeys", "sesame"),
        ("port", "9000"),
    ],
)
def test_what_could_be_misread_is_refused_by_name(read, name, given):
    with pytest.raises(InvalidOption, match=f"GRAPHOPT_{name.upper()}") as refusal:
        read(**{name: given})
    assert "sesame" not in str(refusal.value)


def test_a_password_is_taken_as_it_is(read):
    found = read(mlflow_username="admin", mlflow_password='"$A" #1\r')
    assert found.mlflow_password.get_secret_value() == '"$A" #1'


def test_the_variables_of_clients_and_of_kubernetes_are_no_mistakes(read):
    link = "tcp://10.0.0.1:80"
    found = read(url="http://h", port=link, redis_port=link, api_service_host="10.0.0.1", port_80_tcp_proto="tcp")
    assert found == settings.Settings()
