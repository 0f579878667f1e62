"""What tests of the HTTP API share."""

import os

import psutil

from api_schemas import Job, Problem
from tests.graphs import GraphMaker
from tests.servers import wait_until

JSON = {"Accept": "application/json"}


def result_url(response):
    return response.links["describedby"]["url"]


def problem(response, status, slug):
    assert response.headers["content-type"] == "application/problem+json"
    found = Problem.model_validate_json(response.content)
    assert (response.status_code, found.status, found.type) == (status, status, f"urn:graphopt:problem:{slug}")
    return found.detail


def cache_status(client, model, query=""):
    return client.post(f"/v1/optimize?{query}", content=model).raise_for_status().headers["cache-status"]


def submit(client, model, query=""):
    """The job's URL."""
    response = client.post(f"/v1/jobs?{query}", content=model)
    assert response.status_code == 202, response.text
    return response.headers["location"]


def job_when(client, url, condition=lambda job: job.done, seconds=90):
    def look():
        job = Job.model_validate_json(client.get(url).content)
        return job if condition(job) else None

    return wait_until(look, seconds=seconds)


def is_checking(job):
    return (job.stage or "").startswith("checking on LiteRT")


def unique_model(seed, width=8):
    g = GraphMaker(seed)
    return g.file(g.relu(g.dense(g.input(1, width), width)))


def endless_model(size=4):
    """Its check runs into the sandbox's time limit, so its job lasts."""
    g = GraphMaker()
    [y] = g.loop(lambda g, x: [g.less(g.reduce_max(x, [0]), 1e9)], lambda g, x: [g.relu(g.mul(x, 0.5))], g.input(size))
    return g.file(y)


def busy_processes(client):
    """Those that run a job's LiteRT in a child."""
    parents = [psutil.Process(each.popen.pid) for each in client.workers or [client.api]]
    try:
        return [child for parent in parents for child in parent.children() if child.children()]
    except psutil.NoSuchProcess:
        return []


def kill_the_job(client, signal):
    [process] = wait_until(lambda: busy_processes(client))
    os.kill(process.pid, signal)
