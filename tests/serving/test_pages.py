"""The upload page, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from amsf_ray.serving.auth import get_token_digest
from tests.serving.models import predict_probability, write_scan
from tests.serving.servers import run_service

OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND,EXCLUDE 127.0.0.1",
]
DROP_FILES_SCRIPT = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) {
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  }
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def page():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE_BROWSER_FLAGS
        ).new_page()


def test_page_scores_a_patient_without_external_requests(page, shared_server, model, tmp_path):
    source, requested_urls = write_scan(tmp_path, 1)[0], []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(shared_server.url)
    expect(page.locator("h1")).to_have_text("discs <b>: bright or dark")
    expect(page.locator("main")).to_contain_text("Contrast phase (series): venous")
    expect(page.locator("main")).to_contain_text("not a medical device")

    page.set_input_files("[name=image]", sorted(source.image.iterdir()))
    page.click("button")
    expect(page.get_by_role("alert")).to_contain_text("has no mask")
    drop_files(page, "mask", [source.mask])
    page.click("button")
    expect(page.locator("#probability")).to_have_text(f"{predict_probability(model, source):.3f}")
    expect(page.locator("#threshold")).to_have_text(f"{model.metadata.threshold:.3f}")
    expect(page.locator("#overlays img")).to_have_count(4)
    expect(page.locator("#overlays img").first).to_have_js_property("naturalWidth", 224)
    for width in (1100, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == width

    page.set_input_files("[name=mask]", [])
    expect(page.locator("#result")).to_be_hidden()
    page.get_by_role("link", name="The API").click()
    expect(page.locator("main")).to_contain_text("POST /predict")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert all(url.startswith((shared_server.url, "data:")) for url in requested_urls)


def test_page_loads_the_model_only_with_the_correct_token(page, model, tmp_path, monkeypatch):
    monkeypatch.setenv("AMSF_TOKEN", "secret")
    with run_service(model, tmp_path, token_digest=get_token_digest()) as server:
        page.goto(server.url)
        for token, expected_text in [("wrong", "token is missing or wrong"), ("secret", "venous")]:
            page.fill("#token", token)
            page.locator("#token").blur()
            expect(page.locator("main")).to_contain_text(expected_text)


def drop_files(page, field, files):
    contents = [[file.name, list(file.read_bytes())] for file in files]
    page.locator(f".drop:has([name={field}])").evaluate(DROP_FILES_SCRIPT, contents)


@pytest.mark.parametrize("method", ["chooser", "drop"])
def test_page_clears_the_other_fields_when_images_are_replaced(
    page, shared_server, model, tmp_path, method
):
    first, second = (write_scan(tmp_path / str(seed), seed)[0] for seed in (1, 2))
    page.goto(shared_server.url)
    page.set_input_files("[name=mask]", first.mask)  # before the first images, so it is not cleared
    page.fill("[name=roi]", "tumour")
    page.fill("[name=series]", "venous")
    page.set_input_files("[name=image]", sorted(first.image.iterdir()))
    page.click("button")
    expect(page.locator("#selection")).to_have_text(re.compile("Series: .*venous.*: .*tumour"))
    page.screenshot(path=tmp_path / "result.png", full_page=True)

    files = [*second.image.iterdir(), second.mask]
    if method == "drop":
        drop_files(page, "image", files)
    else:
        page.set_input_files("[name=image]", files)
    expect(page.locator("#cleared")).to_contain_text("Mask, Segment, Series")
    for field in ("mask", "roi", "series"):
        expect(page.locator(f"[name={field}]")).to_have_value("")
    page.screenshot(path=tmp_path / "cleared.png", full_page=True)
    page.click("button")
    expect(page.locator("#probability")).to_have_text(f"{predict_probability(model, second):.3f}")


def test_page_scrolls_to_an_error_and_uses_the_field_label(page, shared_server, tmp_path):
    source = write_scan(tmp_path, 1)[0]
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto(shared_server.url)
    expect(page.locator("#expected")).to_contain_text("venous")
    page.set_input_files("[name=image]", sorted(source.image.iterdir()))
    page.set_input_files("[name=mask]", source.mask)
    page.fill("[name=roi]", "<i>liver")
    page.locator("button").evaluate("button => button.scrollIntoView(false)")
    page.click("button")
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text(re.compile('"<i>liver".* Segment field'))
    expect(alert).not_to_contain_text("`")
    expect(alert).to_be_in_viewport(ratio=1)
    page.screenshot(path=tmp_path / "error.png")


def test_page_submits_on_the_first_click_after_typing_the_token(page, model, tmp_path, monkeypatch):
    monkeypatch.setenv("AMSF_TOKEN", "secret")
    source = write_scan(tmp_path / "scan", 1)[0]
    (tmp_path / "uploads").mkdir()
    page.set_viewport_size({"width": 1100, "height": 800})
    with run_service(model, tmp_path / "uploads", token_digest=get_token_digest()) as server:
        page.goto(server.url)
        page.set_input_files("[name=image]", sorted(source.image.iterdir()))
        page.set_input_files("[name=mask]", source.mask)
        page.locator("#token").press_sequentially("secret")
        page.hover("button")
        with page.expect_request_finished(lambda request: request.url.endswith("/model")):
            page.mouse.down()
        page.wait_for_timeout(100)  # the duration of a person's click
        page.mouse.up()
        expect(page.locator("#probability")).to_have_text(
            f"{predict_probability(model, source):.3f}"
        )
        expect(page.locator("#expected")).to_contain_text("venous")
