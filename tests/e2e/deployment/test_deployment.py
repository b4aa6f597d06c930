"""The deployment files, as far as they can be checked without Docker or a cluster."""

import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import yaml

from tests.support.paths import BINARY, PROJECT_ROOT


def test_manifests_match_the_kubernetes_schema():
    manifests = [
        manifest for path in (PROJECT_ROOT / "k8s").iterdir() for manifest in yaml.safe_load_all(path.read_text())
    ]
    assert len(manifests) == 3
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.30", strict=True)


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "telemetry-processor.service"
    unit.write_text(
        (PROJECT_ROOT / "deploy" / unit.name).read_text().replace(f"/usr/local/bin/{unit.stem}", str(BINARY))
    )
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr


def test_deployment_checks_pass_in_a_network_namespace(tmp_path):
    """Runs deployment_checks.py in a separate network namespace, because those checks use fixed ports."""
    checks_path = Path(__file__).with_name("deployment_checks.py")
    pytest_command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}/t", checks_path]
    unshare_command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    subprocess.run([*unshare_command, *pytest_command], check=True)
