"""Emulates the container image, the Compose service, the Kubernetes pod and the systemd unit with bubblewrap.

Each check takes its settings from the deployment files. test_deployment.py runs them in a network namespace.
"""

import json
import re
import shlex
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.certificates import CertificateAuthority
from tests.support.configs import make_route, read_documented_json
from tests.support.network import fetch_http
from tests.support.paths import BINARY, PROJECT_ROOT
from tests.support.polling import wait_until

FINAL_STAGE = (PROJECT_ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
IMAGE_INSTRUCTIONS = dict(re.findall(r"^([A-Z]+) (.*)", FINAL_STAGE, re.MULTILINE))
[ENTRYPOINT] = json.loads(IMAGE_INSTRUCTIONS["ENTRYPOINT"])
COMPOSE_DIRECTORY = PROJECT_ROOT / "deploy/compose"
IOT_CORE_CONFIG = read_documented_json("deployment.md")


@pytest.fixture
def compose_env(env):
    """Returns `env` with a local broker that uses the Compose file's mosquitto.conf."""
    broker = env.add_broker()
    settings = (COMPOSE_DIRECTORY / "mosquitto.conf").read_text().replace("/mosquitto/data", str(env.directory))
    broker.port = 1883
    broker.config_path.write_text(f"user root\n{settings}")
    env.use_broker(broker.start())
    return env


def make_sandbox_arguments(
    env, mounts, environment, user=IMAGE_INSTRUCTIONS["USER"], workdir=IMAGE_INSTRUCTIONS["WORKDIR"]
):
    """Returns bwrap arguments for a root with the binary, its libraries and `mounts`. Only `workdir` is writable."""
    hosts = env.directory / "hosts"
    hosts.write_text(f"127.0.0.1 mosquitto {IOT_CORE_CONFIG['host']}\n")
    data = env.directory / "data"
    data.mkdir(exist_ok=True)
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", BINARY], text=True))
    # The sandbox has no ld.so.cache, and a newer GCC installs libgcc_s outside the default search path.
    environment = environment | {"LD_LIBRARY_PATH": ":".join({str(Path(path).parent) for path in libraries})}
    binds = {path: path for path in [*libraries, "/proc"]} | {ENTRYPOINT: BINARY, "/etc/hosts": hosts} | mounts
    uid, gid = user.split(":")
    arguments = ["--unshare-user", "--uid", uid, "--gid", gid, "--die-with-parent", "--clearenv", "--dev", "/dev"]
    arguments += [
        argument for container_path, host_path in binds.items() for argument in ("--ro-bind", host_path, container_path)
    ]
    arguments += [argument for name, value in environment.items() for argument in ("--setenv", name, value)]
    env.binary = "bwrap"
    return [*arguments, "--bind", data, workdir, "--chdir", workdir, "--remount-ro", "/"]


def signal_sandboxed_process(env, signal_number):
    pid = env.process.pid
    subprocess.run(
        ["kill", f"-{signal_number}", Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()], check=True
    )


def stop_sandboxed_process(env):
    signal_sandboxed_process(env, signal.SIGTERM)
    assert env.process.wait(30) == 0 and "WARN" not in env.read_log()


def trigger_alert(env, celsius):
    alerts = env.subscribe("alerts/#")
    env.client.publish("sensors/oven/temperature", [{"celsius": celsius}])
    return alerts.receive_exactly(1)[0]


def test_image_under_compose(compose_env):
    service = yaml.safe_load((COMPOSE_DIRECTORY / "compose.yaml").read_text())["services"]["processor"]
    host_path, container_path, _ = service["volumes"][0].split(":")
    sandbox = make_sandbox_arguments(
        compose_env, {container_path: COMPOSE_DIRECTORY / host_path}, service["environment"]
    )
    health_check = ["bwrap", *sandbox, *json.loads(IMAGE_INSTRUCTIONS["HEALTHCHECK"].partition("CMD ")[2])]
    assert not IMAGE_INSTRUCTIONS["USER"].startswith("0") and subprocess.run(health_check).returncode == 1

    compose_env.spawn(*sandbox, ENTRYPOINT, *json.loads(IMAGE_INSTRUCTIONS["CMD"]))
    wait_until(lambda: subprocess.run(health_check).returncode == 0)
    assert trigger_alert(compose_env, 85) == {"celsius": 85}
    assert 'route_in_total{route="rollup"} 1' in fetch_http(9090, "/metrics")[1]
    stop_sandboxed_process(compose_env)
    assert [row["valueDouble"] for row in compose_env.read_rows("data/rollups")] == [85]


def test_systemd_unit(compose_env):
    unit = dict(
        re.findall(r"^(\w+)=(.*)", (PROJECT_ROOT / "deploy/telemetry-processor.service").read_text(), re.MULTILINE)
    )
    command = shlex.split(unit["ExecStart"].replace("%l", socket.gethostname().partition(".")[0]))
    sandbox = make_sandbox_arguments(
        compose_env, {command[-1]: COMPOSE_DIRECTORY / "config/config.json"}, {}, workdir=unit["WorkingDirectory"]
    )
    compose_env.spawn(*sandbox, *command)
    compose_env.wait_for_log("subscribed to")
    signal_sandboxed_process(compose_env, signal.SIGHUP)
    compose_env.wait_for_log("reloaded")
    assert trigger_alert(compose_env, 85) == {"celsius": 85}
    stop_sandboxed_process(compose_env)


def write_configmap_volume(volume, version, files):
    """Writes a ConfigMap as the kubelet does."""
    (volume / version).mkdir(parents=True)
    for name, text in files.items():
        (volume / version / name).write_text(text)
    previous = (volume / "..data").resolve()
    (volume / "..data_tmp").symlink_to(version)
    (volume / "..data_tmp").replace(volume / "..data")
    for name in files:
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")
    if previous.name != "..data":
        subprocess.run(["rm", "-r", previous], check=True)


def test_pod_reloads_after_configmap_updates(compose_env):
    files = yaml.safe_load((PROJECT_ROOT / "k8s/configmap.yaml").read_text())["data"]
    _, deployment = yaml.safe_load_all((PROJECT_ROOT / "k8s/deployment.yaml").read_text())
    pod = deployment["spec"]["template"]
    volume = compose_env.directory / "configmap"
    [spec] = pod["spec"]["containers"]
    user = "{runAsUser}:{runAsGroup}".format(**pod["spec"]["securityContext"])
    downward_api = {f"metadata.labels['{key}']": value for key, value in pod["metadata"]["labels"].items()}
    downward_api["metadata.name"] = "telemetry-processor-5d9f-x2x4k"
    environment = {
        variable["name"]: downward_api[variable["valueFrom"]["fieldRef"]["fieldPath"]] for variable in spec["env"]
    }
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    probes = [spec[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]

    write_configmap_volume(volume, "..1", files)
    compose_env.spawn(
        *make_sandbox_arguments(compose_env, {mounts["config"]: volume}, environment, user, mounts["data"]),
        ENTRYPOINT,
        *spec["args"],
    )
    wait_until(lambda: all(fetch_http(ports[probe["port"]], probe["path"]) == (200, "ok") for probe in probes))
    assert fetch_http(ports["metrics"], "/metrics")[0] == 200
    assert trigger_alert(compose_env, 100) == {"sensor": "oven", "fahrenheit": 212}

    files["alert.rhai"] = "#{ kelvin: body.celsius + 273 }"
    write_configmap_volume(volume, "..2", files)
    wait_until(lambda: compose_env.read_log().count("reloaded") == 1)
    assert trigger_alert(compose_env, 100) == {"kelvin": 373}
    write_configmap_volume(volume, "..3", files | {"config.json": files["config.json"].replace("80", "20")})
    wait_until(lambda: compose_env.read_log().count("reloaded") == 2)
    assert trigger_alert(compose_env, 27) == {"kelvin": 300}
    stop_sandboxed_process(compose_env)
    assert {json.loads(line)["thing"] for line in compose_env.read_log().splitlines()} == {"gateway-1"}
    assert (compose_env.directory / "data/state/journal").exists()


def test_documented_iot_core_settings(env):
    env.write_config([make_route(target="northbound")], messaging={"northbound": IOT_CORE_CONFIG})
    sandbox = make_sandbox_arguments(env, {"/config.json": env.directory / "config.json"}, {})
    server_names = []
    authority = CertificateAuthority(env.directory / "data", "amazon")
    Path(authority.certificate).with_name(IOT_CORE_CONFIG["credentials"]["caPath"]).symlink_to("amazon.crt")
    authority.issue_certificate("device", "DNS:gw")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    tls.load_cert_chain(*authority.issue_certificate("core", f"DNS:{IOT_CORE_CONFIG['host']}"))
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.sni_callback = lambda _socket, name, _context: server_names.append(name)
    tls.set_alpn_protocols(["x-amzn-mqtt-ca"])
    with tls.wrap_socket(
        socket.create_server(("127.0.0.1", IOT_CORE_CONFIG["port"])), server_side=True
    ) as iot_core_listener:
        iot_core_listener.settimeout(20)
        env.spawn(*sandbox, ENTRYPOINT, "-t", "gw", "-c", "FILE", "/config.json")
        device = iot_core_listener.accept()[0]
        assert (server_names, device.selected_alpn_protocol()) == ([IOT_CORE_CONFIG["host"]], "x-amzn-mqtt-ca")
        # The CONNECT packet has MQTT 5, a clean start, no will, and the shortest keep-alive that IoT Core allows.
        assert (connect := device.recv(1000))[2:12] == b"\0\4MQTT\5\2\0\x1e" and connect.endswith(b"\0\2gw")
