"""The project's root directory and the binaries under test."""

import os
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
# Built with the default features.
BINARY = Path(os.environ.get("TP_BIN", PROJECT_ROOT / "target/release/telemetry-processor")).resolve()
# Built with --all-features, which adds Kafka and CloudWatch.
ALL_FEATURES_BINARY = Path(
    os.environ.get("TP_ALL_FEATURES_BIN", PROJECT_ROOT / "target/debug/telemetry-processor")
).resolve()
