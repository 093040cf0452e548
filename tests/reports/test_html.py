"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.media import write_image, write_video
from support.rows import by_hand, chat, write_jsonl

HOSTILE = "</p><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


@pytest.fixture
def page():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_the_page(vllint, here, page):
    image, video = write_image(here, "512x448.png"), write_video(here / "clip.mp4", 20, width=320, height=320)
    rows = [by_hand(225, grids=[[1, 28, 32]], images=[image]), chat("<video>" + HOSTILE, videos=[video] * 2)]
    rows += [chat("<image><image>", images=[image] * 2), chat("<image>", images=[HOSTILE])] + [chat("Hi", "")] * 3000
    data = write_jsonl(here / "data.jsonl", rows)
    assert (
        vllint("scan", data, "-m", "qwen3-vl", "--max-length", 300, "--format", "html", "-o", "report.html").status == 1
    )
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto((here / "report.html").as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [page.url] and complaints == []
    assert page.title().startswith("vllint") and HOSTILE in page.inner_text("article[data-rule=marker-count]")
    assert page.text_content("svg text.limit") == "limit 300"
    assert page.locator("article").count() == 4 + 25 and "2,975 more are not" in page.inner_text("main")
    assert page.inner_text("article[data-rule=token-drift] .surplus") == "+1"
    assert page.locator("article[data-rule=truncated-media] .cut").is_visible()
    assert page.eval_on_selector_all("article img", "all => all.map(image => image.naturalWidth)") == [112] * 5

    page.click("button[data-rule=token-drift]")
    assert page.locator("article:visible").count() == 1
    page.click("button[data-rule='']")
    assert page.locator("article:visible").count() == 29
