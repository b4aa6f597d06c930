"""The environment variables of a processor that connects to a mock AWS endpoint."""

DUMMY_AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_SESSION_TOKEN": "dummy-secret-token",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "*",
}
