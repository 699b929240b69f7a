"""The shipped AnalysisTemplate, driven by the real Argo Rollouts controller against a real API server."""

import contextlib
import json
import os
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support import ROOT, needs
from tests.support.parts import CACHE, Part
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.skipif("TRACEJURY_TEST_ARGO" not in os.environ, reason="opt-in: set TRACEJURY_TEST_ARGO")

ARGO = "github.com/argoproj/argo-rollouts@v1.8.3"
ADMIN = "a" * 16
DECIDE = "d" * 16
RUNS = "/apis/argoproj.io/v1alpha1/namespaces/default/analysisruns"
TEMPLATE, ROLLOUT = yaml.safe_load_all((ROOT / "deploy/argo-rollouts.yaml").read_text())


def build_controller():
    """Returns the program, and the folder of its source."""
    fetched = subprocess.run(
        [needs("go"), "mod", "download", "-json", ARGO], capture_output=True, check=True, cwd=CACHE
    )
    source = Path(json.loads(fetched.stdout)["Dir"])
    subprocess.run(
        ["go", "build", "-o", CACHE / "rollouts-controller", "./cmd/rollouts-controller"], cwd=source, check=True
    )
    return CACHE / "rollouts-controller", source


def kubernetes_programs():
    prefix = CACHE / "kubernetes"
    if not (prefix / "bin/kube-apiserver").exists():
        create = ["create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run([needs("micromamba"), *create, "kubernetes-server", "etcd"], check=True)
    return prefix / "bin"


def start_api_server(folder, certificate, stack):
    programs = kubernetes_programs()
    etcd_port = free_port()
    etcd = f"http://127.0.0.1:{etcd_port}"
    options = (
        f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls=http://127.0.0.1:{free_port()}"
    )
    stack.callback(
        Part([programs / "etcd", f"--data-dir={folder}/etcd", *options.split()], etcd_port, folder / "etcd.log").kill
    )

    (folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n")
    public, private = certificate
    port = free_port()
    settings = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": public,
        "tls-private-key-file": private,
        "token-auth-file": folder / "tokens.csv",
        "service-account-key-file": private,
        "service-account-signing-key-file": private,
        "service-account-issuer": "test",
    }
    command = [programs / "kube-apiserver", *(f"--{name}={value}" for name, value in settings.items())]
    stack.callback(Part(command, port, folder / "api.log").kill)
    return f"https://127.0.0.1:{port}"


@pytest.fixture
def cluster(tmp_path, certificate):
    CACHE.mkdir(exist_ok=True)
    controller, source = build_controller()
    with contextlib.ExitStack() as stack:
        url = start_api_server(tmp_path, certificate, stack)
        trusted = ssl.create_default_context(cafile=certificate[0])
        api = httpx.Client(base_url=url, verify=trusted, headers={"authorization": f"Bearer {ADMIN}"}, timeout=60)
        wait_until(lambda: api.get("/api/v1/namespaces/default").is_success)
        for path in source.glob("manifests/crds/*-crd.yaml"):
            definition = yaml.safe_load(path.read_text())
            api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition).raise_for_status()
        wait_until(lambda: api.get(RUNS).is_success)
        secret = {"metadata": {"name": "tracejury"}, "stringData": {"DECIDE_TOKEN": DECIDE}}
        api.post("/api/v1/namespaces/default/secrets", json=secret).raise_for_status()

        kubeconfig = {
            "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": str(certificate[0])}}],
            "users": [{"name": "it", "user": {"token": ADMIN}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        port = free_port()
        options = (
            f"--kubeconfig={tmp_path}/kubeconfig --leader-elect=false --healthzPort={port} --metricsport={free_port()}"
        )
        stack.callback(Part([controller, *options.split()], port, tmp_path / "controller.log").kill)
        yield api


def start_run(api, version, address):
    """Makes the run that the Rollout's step would make, except that it asks every second."""
    given = {"service": "shop", "version": version, "address": address}
    arguments = [
        item | {"value": given[item["name"]]} if item["name"] in given else item for item in TEMPLATE["spec"]["args"]
    ]
    metrics = [metric | {"interval": "1s"} for metric in TEMPLATE["spec"]["metrics"]]
    run = {"apiVersion": TEMPLATE["apiVersion"], "kind": "AnalysisRun", "metadata": {"name": version}}
    api.post(RUNS, json=run | {"spec": {"args": arguments, "metrics": metrics}}).raise_for_status()


def test_a_run_follows_the_decision_and_outlasts_an_outage(cluster, serve, tmp_path):
    tokens = [
        {"name": "admin", "token": ADMIN, "scopes": ["admin"]},
        {"name": "argo", "token": DECIDE, "scopes": ["decide"]},
    ]
    (tmp_path / "config.yaml").write_text(
        yaml.safe_dump({"deidentify": {"model": "none"}, "access": {"tokens": tokens}})
    )
    server = serve("--config", tmp_path / "config.yaml")
    server.http.headers["authorization"] = f"Bearer {ADMIN}"

    def status(version):
        return cluster.get(f"{RUNS}/{version}").json().get("status", {})

    def measurements(version, kind):
        return status(version).get("metricResults", [{}])[0].get(kind, 0)

    start_run(cluster, "down", f"http://127.0.0.1:{free_port()}")
    for version, decision, phase in (("good", "promote", "Successful"), ("bad", "rollback", "Failed")):
        start_run(cluster, version, server.url)
        wait_until(lambda version=version: measurements(version, "inconclusive") >= 3)
        assert status(version)["phase"] == "Running"
        server.http.put(f"/api/releases/shop/{version}", json={}).raise_for_status()
        server.http.post(f"/api/releases/shop/{version}/override", json={"decision": decision}).raise_for_status()
        wait_until(lambda version=version, phase=phase: status(version)["phase"] == phase)
    wait_until(lambda: measurements("down", "consecutiveError") > 5)  # By default, a run ends after four.
    assert status("down")["phase"] == "Running"

    for manifest in (TEMPLATE, ROLLOUT):
        path = f"/apis/argoproj.io/v1alpha1/namespaces/default/{manifest['kind'].lower()}s"
        assert cluster.post(path, json=manifest, params={"fieldValidation": "Strict"}).status_code == 201
