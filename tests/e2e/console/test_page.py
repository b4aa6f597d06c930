"""The console's page, driven through Chromium with user input only."""

import json
import re

from playwright.sync_api import expect

from tests.support.network import find_free_port
from tests.support.polling import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def fill_inspector_field(page, label, text):
    page.locator(".inspector").get_by_label(label, exact=True).fill(text)


def locate_node(page, title):
    return page.locator(".node", has=page.get_by_text(title, exact=True))


def click_link(page, view):
    page.get_by_role("link", name=view, exact=True).click()


def release_draft(page, note):
    click_button(page, "Release")
    page.get_by_label("Note").fill(note)
    click_button(page, "Release now")
    expect(page.get_by_text("The new config is running")).to_be_visible()


def test_route_is_created_released_and_rolled_back(page, demo, demo_port, demo_config_file, subscribe):
    before = demo_config_file.read_text()
    client = subscribe(demo_port, "hot/#")
    page.goto(demo.url)
    click_link(page, "Designer")
    click_button(page, "New route")
    fill_inspector_field(page, "Id", "hot")
    page.get_by_label("Enabled").select_option("false")
    fill_inspector_field(page, "Subscribe 1", "ecv1/+/plc/+/data/Pasteuriser.Temperature")

    # The stages are added in the wrong order, and then reordered by drag and drop.
    library = page.get_by_role("group", name="Stages")
    library.get_by_role("button", name="Script").drag_to(page.locator(".wire"))
    fill_inspector_field(page, "Script", "#{ line: identity.device, fahrenheit: value * 1.8 + }")
    click_button(page, "Add a stage at 1")
    page.get_by_role("dialog").get_by_role("button", name=re.compile("^Filter")).click()
    fill_inspector_field(page, "Quality", "GOOD")
    locate_node(page, "Filter").drag_to(page.locator(".wire").first)
    expect(page.locator(".node strong")).to_have_text(["Source", "Filter", "Script", "Target"])
    locate_node(page, "Target").click()
    fill_inspector_field(page, "Target", "local")
    page.locator("summary", has_text="Publish").click()
    fill_inspector_field(page, "Topic", "hot/{identity.device}")
    page.get_by_label("Encode", exact=True).select_option("body")

    click_button(page, "Save draft")
    expect(page.get_by_text("Draft saved")).to_be_visible()
    page.reload()
    click_button(page, "Validate")
    page.get_by_role("dialog").locator(".finding.error").click()
    expect(locate_node(page, "Script").locator(".finding")).to_be_visible()
    fill_inspector_field(page, "Script", "#{ line: identity.device, fahrenheit: value * 1.8 + 32.0 }")
    click_button(page, "Validate")
    expect(page.get_by_text("The draft is valid")).to_be_visible()

    click_button(page, "Capture live")
    expect(page.locator(".examples")).to_contain_text("fahrenheit")
    assert client.received.empty() and demo_config_file.read_text() == before

    release_draft(page, "Watch the pasteuriser")
    click_link(page, "Overview")
    state = page.get_by_role("row").filter(has=page.get_by_role("link", name="hot")).locator(".pill")
    expect(state).to_have_text("Stopped")
    assert client.received.empty()
    for command, expected_state in ("Start", "Running"), ("Pause", "Paused"), ("Stop", "Stopped"), ("Start", "Running"):
        click_button(page, f"{command} hot")
        expect(state).to_have_text(expected_state)
        assert 150 < client.receive_json()["fahrenheit"] < 175 if expected_state == "Running" else client.is_idle()

    click_link(page, "Designer")
    click_button(page, "Releases")
    page.get_by_role("button", name="1. As found in the file").click()
    expect(page.locator(".diff del").first).to_contain_text("id: hot")
    click_button(page, "Roll back to this")
    expect(page.get_by_text("Rolled back to release 1")).to_be_visible()
    assert client.is_idle() and demo_config_file.read_text() == before and "hot" not in demo.get_routes()


def test_imported_route_is_merged_with_an_external_file_change(page, demo, tmp_path, demo_config_file):
    route = "{id: doubled, subscribe: [in/#], pipeline: [script: body.n * 2], target: local, publish: {topic: out}}"
    (tmp_path / "more.yaml").write_text(f"component:\n  instances:\n  - {route}\n", encoding="utf-16")
    page.goto(demo.url)
    click_link(page, "Designer")
    with page.expect_file_chooser() as chooser:
        click_button(page, "Import")
    chooser.value.set_files(tmp_path / "more.yaml")
    expect(page.get_by_text("Imported 1 item from more.yaml")).to_be_visible()
    locate_node(page, "Script").click()
    click_button(page, "Paste")
    page.get_by_label("Payloads").fill('{"n": 21}\n{"n": 50}')
    click_button(page, "Run the preview")
    expect(page.locator(".examples pre")).to_have_text(["42", "100"])

    click_button(page, "Release")
    expect(page.locator(".diff")).to_contain_text("id: doubled")
    demo_config_file.write_text(demo_config_file.read_text().replace("every sample, to Parquet", "by hand"))
    click_button(page, "Release now")
    expect(page.get_by_text("changed elsewhere")).to_be_visible()
    assert "doubled" not in demo_config_file.read_text()
    release_draft(page, "")
    with page.expect_download() as download:
        click_button(page, "Export")
    written = json.loads(demo_config_file.read_text())
    assert json.loads(download.value.path().read_text()) == written
    assert "by hand" in str(written) and "doubled" in demo.get_routes()


def test_topic_browser_plots_a_signal_and_escapes_markup(page, demo, demo_port, subscribe):
    client = subscribe(demo_port, "none")
    page.goto(demo.url)
    click_link(page, "Browser")
    page.get_by_label("Search topics").fill("line-2 pressure")
    expect(page.get_by_role("treeitem")).to_have_text([re.compile(r"Filler\.Pressure[\d.]+ kPa")])
    page.get_by_role("tree").press("ArrowDown")
    page.get_by_role("tree").press("Enter")
    expect(page.get_by_label("Signal to plot")).to_have_value("body.samples[0].value")
    expect(page.locator(".plot .line")).to_have_attribute("d", re.compile(r"(L[\d.,]+){20}"))

    page.get_by_label("Search topics").fill("onerror")
    client.publish(f"ecv1/a/plc/b/data/{MARKUP}", ["{" + MARKUP])
    client.publish(MARKUP, [MARKUP])
    expect(page.get_by_role("treeitem").last).to_have_text(MARKUP * 2)
    page.get_by_role("treeitem").last.click()
    click_link(page, "Make a route")
    expect(page.get_by_label("Subscribe 1", exact=True)).to_have_value(MARKUP)
    click_link(page, "Overview")
    wait_until(lambda: demo.call_api("POST", "rejected", {"name": "dashboard"}))
    page.get_by_title("Show rejected messages").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"not valid JSON.*{re.escape(MARKUP)}"))
    assert page.locator("img").count() == 1
    click_button(page, "Resubmit all")
    expect(page.get_by_text("1 failed again")).to_be_visible()


def test_every_stage_has_a_form(page, demo):
    kinds = demo.call_api("GET", "schema")["$defs"]["stage"]["oneOf"]
    page.goto(demo.url)
    click_link(page, "Designer")
    for kind in kinds:
        title = next(iter(kind["properties"].values()))["title"]
        click_button(page.get_by_role("group", name="Stages"), title)
        expect(page.locator(".inspector h2")).to_have_text(title)
        expect(page.locator(".inspector .control").first).to_be_visible()
        click_button(page, "Remove this stage")
    expect(page.get_by_text("No changes")).to_be_visible()


def test_env_config_source_prompts_for_the_token_and_offers_a_download(page, start_console, mosquitto):
    local = {"host": "127.0.0.1", "port": mosquitto.port, "clientId": "tp"}
    config = {"console": {"port": find_free_port()}, "messaging": {"local": local}, "component": {}}
    console = start_console("--platform", "host", "-c", "ENV", "CONFIG", CONFIG=json.dumps(config))
    page.goto(console.url.partition("#")[0])
    for token, expected_text in ("wrong", "not this console's token"), (console.token, "No routes yet"):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(expected_text)).to_be_visible()
    click_link(page, "Designer")
    click_button(page.locator(".empty"), "New route")
    fill_inspector_field(page, "Subscribe 1", "in/#")
    locate_node(page, "Target").click()
    fill_inspector_field(page, "Target", "none")
    click_button(page, "Release")
    with page.expect_download() as download:
        click_button(page, "Download")
    routes = json.loads(download.value.path().read_text())["component"]["instances"]
    assert routes == [{"id": "route1", "subscribe": ["in/#"], "target": "none"}]


def test_model_is_displayed_edited_and_previewed(page, start_console, mosquitto, tmp_path, subscribe):
    raw_topic = "umh/v1/corpA/furnace1/_raw/temperature_F"
    config = {
        "console": {"port": find_free_port()},
        "messaging": {"local": {"host": "127.0.0.1", "port": mosquitto.port, "clientId": "tp"}},
        "datamodels": [{"name": "Temperature", "version": "v1", "structure": {"celsius": {"type": "timeseries"}}}],
        "datacontracts": [{"name": "_temperature", "version": "v1", "model": "Temperature:v1"}],
        "streamprocessors": [
            {
                "name": "furnace",
                "contract": "_temperature:v1",
                "location": {"level0": "corpA"},
                "sources": {"tF": "{{ .location_path }}.furnace1._raw.temperature_F"},
                "mapping": {"celsius": "tF"},
            }
        ],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    page.goto(start_console("--platform", "host").url)
    click_link(page, "Models")
    expect(page.locator(".model")).to_contain_text(re.compile("Temperature:v1.*celsius.*_temperature:v1.*Running"))
    page.locator("summary", has_text="furnace").click()
    click_link(page, "Edit in the designer")
    fill_inspector_field(page, "Mapping 1", "(tF - 32) * 5 / 9")
    click_button(page, "Paste")
    page.get_by_label("Payloads").fill('{"value": 212, "timestamp_ms": 1}')
    click_button(page, "Run the preview")
    expect(page.locator(".examples")).to_contain_text('"value":100')
    release_draft(page, "In Celsius")
    client = subscribe(mosquitto.port, "umh/v1/corpA/_temperature/#")
    client.publish(raw_topic, [{"value": 212, "timestamp_ms": 1}])
    assert client.receive_json()["value"] == 100
