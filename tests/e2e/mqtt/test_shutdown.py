"""A shutdown while the northbound broker does not respond."""

import signal
import time

from tests.support.configs import make_broker_config, make_route
from tests.support.polling import wait_until


def test_shutdown_does_not_wait_for_records_on_disk(env):
    northbound_broker = env.add_broker().start()
    northbound_client = env.subscribe("out/#", northbound_broker)
    routes = [make_route(target="northbound")]
    messaging = {"northbound": make_broker_config(northbound_broker.port, "north")}
    env.start(routes, messaging=messaging, component={"global": {"shutdownSecs": 25}})
    env.client.publish("in/a", [0])
    env.wait_for_export_count(1)
    northbound_broker.process.send_signal(signal.SIGSTOP)
    env.client.publish("in/a", range(1, 50))
    env.wait_for_input_count(50)
    start_time = time.monotonic()
    env.stop()
    stop_seconds = time.monotonic() - start_time
    print(f"stopped in {stop_seconds:.2f} s")
    assert stop_seconds < 5
    northbound_broker.process.send_signal(signal.SIGCONT)
    env.start(routes, messaging=messaging)
    wait_until(lambda: {int(message.payload) for message in list(northbound_client.received.queue)} == set(range(50)))
