"""Asks a Dagster UI on loopback for a backfill, as its Materialize button does."""

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

_PARTITIONS = """query($set: String!) {
    partitionSetOrError(partitionSetName: $set, repositorySelector: {
        repositoryName: "__repository__", repositoryLocationName: "healthpipe"
    }) { ... on PartitionSet { partitionsOrError { ... on Partitions { results { name } } } } }
}"""
_BACKFILL = """mutation($set: String!, $names: [String!]!) {
    launchPartitionBackfill(backfillParams: {partitionNames: $names, selector: {
        partitionSetName: $set,
        repositorySelector: {repositoryName: "__repository__", repositoryLocationName: "healthpipe"}
    }}) { __typename ... on PythonError { message } }
}"""


def backfill(port: int, source: str, batches: Sequence[str]) -> None:
    """Waits until the source's sensor has made the batches partitions."""
    partition_set, deadline = f"{source}_job_partition_set", time.monotonic() + 300
    while time.monotonic() < deadline:
        found = _ask(port, _PARTITIONS, set=partition_set).get("partitionsOrError", {}).get("results", ())
        if set(batches) <= {partition["name"] for partition in found}:
            break
        time.sleep(1)
    answer = _ask(port, _BACKFILL, set=partition_set, names=batches)
    if answer["__typename"] != "LaunchBackfillSuccess":
        raise RuntimeError(answer)


def run_statuses(port: int) -> list[str]:
    """Of the batches' runs. The sensor's runs of the checks are left out."""
    runs = _ask(port, "{ runsOrError { ... on Runs { results { jobName status } } } }")["results"]
    return [run["status"] for run in runs if not run["jobName"].endswith("_checks_job")]


def _ask(port: int, query: str, **variables: object) -> Any:
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = Request(f"http://127.0.0.1:{port}/graphql", body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        (answer,) = json.load(response)["data"].values()
    return answer
