"""The console in Chromium."""

import re

import pytest
from harness import cell, eventually, shell
from harness.approvals import held, waiting
from harness.browser import chromium
from harness.clients import curl
from playwright.sync_api import expect

PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
MARKUP = '<img src=x onerror="document.title=1"><b id=planted>bold</b>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def new_page(browser, server):
    """Opens the console. A script's error, a breach of the CSP or a request to elsewhere fails the test."""
    pages, faults = [], []

    def watch(request):
        if request.frame.url.startswith(server.url) and not request.is_navigation_request():
            faults.extend([] if request.url.startswith((server.url, "data:")) else [request.url])

    def open_page(path=None, **options):
        page = browser.new_context(**options).new_page()
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "console", lambda line: faults.extend(re.findall(".*(?:Content Security|Trusted).*", line.text))
        )
        page.on("request", watch)
        page.goto(server.url if path is None else server.cli("console", check=True).stdout.strip())
        if path is not None:
            expect(page.get_by_role("heading", level=1)).to_have_text("Sandboxes")
            page.goto(f"{server.url}/console/#/{path}")
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def post(sandbox, api, body):
    sandbox.files.write("body", body)
    return sandbox.commands.run(
        f"curl -sS --data-binary @body {api.url('api.test', '/orders')}", background=True
    )


def test_a_person_signs_in_at_the_provider_and_approves_a_held_request_on_a_phone(
    server, base, api, new_page
):
    body = '{"pay": 100, "to": "ac\u202eme\u200b"}\r\n'.encode() + b"\xff\x00" + MARKUP.encode()
    sending = post(base, api, body)
    approval = held(server, base)

    page = new_page(**PHONE)
    press(page, "Continue with single sign-on")
    page.fill("[name=login]", "sue+security")
    page.fill("[name=password]", "-")
    press(page, "Sign-in")
    press(page, "Continue")
    page.get_by_role("link", name=approval["summary"]).tap()

    assert "code=" not in page.url
    expect(page.get_by_role("navigation", name="Pages").get_by_role("link")).to_have_text(
        ["Approvals1", "Alerts"]
    )
    assert page.get_by_label("Head").text_content() == approval["head"]
    shown = '{"pay": 100, "to": "ac\\u{202e}me\\u{200b}"}\\r\n\\xff\\x00' + MARKUP
    assert page.get_by_label("Body").text_content() == shown
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    approve = page.get_by_role("button", name="Approve", exact=True)
    expect(approve).to_be_in_viewport(ratio=1)
    assert not api.requests

    approve.tap()
    expect(page.get_by_role("heading", name="Approved")).to_be_visible()
    assert sending.wait().exit_code == 0
    assert [seen.body for seen in api.requests] == [body]
    assert [e["principal"] for e in server.events(base.sandbox_id) if e["action"] == "approval.answer"] == [
        "sue@corp.test"
    ]


def test_a_withdrawn_request_is_not_replaced_under_the_button_and_a_no_has_its_reason(
    server, base, api, new_page
):
    first = post(base, api, "harmless")
    held(server, base)
    page = new_page("approvals")
    expect(page.get_by_label("Body")).to_have_text("harmless")
    first.kill()
    eventually(lambda: not waiting(server, base), "the withdrawal")
    second = post(base, api, "x" * 70_000 + "the end")

    expect(page.get_by_role("heading", name="no longer waits")).to_be_visible()
    page.get_by_role("link", name="Next of 1").click()
    expect(page.get_by_text("Only the first 64 KiB of 68 KiB are shown")).to_be_visible()
    press(page, "Show more")
    expect(page.get_by_label("Body")).to_contain_text("the end")
    press(page, "Deny")
    page.get_by_label("Reason").fill("use staging")
    page.keyboard.press("Enter")
    assert "use staging" in second.wait().stdout
    assert not api.requests


def test_the_timeline_has_code_output_charts_and_denials_and_a_guests_markup_stays_text(
    server, new_sandbox, api, new_page
):
    box = new_sandbox(metadata={"label": MARKUP})
    beacon = api.url("127.0.0.1", "/beacon")
    html = f'<img src="{beacon}"><script>document.title=1</script>{MARKUP}'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><image href="{beacon}"/></svg>'
    cell(box, "import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()")
    box.run_code(
        f"from IPython.display import *\nprint({MARKUP!r})\ndisplay(HTML({html!r}), SVG({svg!r}))\n"
        f"display(HTML('<table><tr><td>cell ' + {MARKUP!r} + '</table>'))\nraise ValueError({MARKUP!r})"
    )
    box.files.write(MARKUP.replace("/", ""), "")
    curl(box, api.url("api.test", "/prices"))
    curl(box, api.url("denied.test", "/"))

    page = new_page("sandboxes")
    row = page.get_by_role("row", name=box.sandbox_id)
    expect(row).to_contain_text(MARKUP)
    row.click()
    timeline = page.get_by_role("list", name="Timeline")
    for text in ["plt.plot([1, 4, 9])", "GET api.test", "/prices", "Refused denied.test", "Wrote <img", html]:
        expect(timeline).to_contain_text(text)
    expect(timeline.locator(".stdout", has_text="bold")).to_have_text(MARKUP)
    expect(timeline.locator(".error")).to_contain_text(MARKUP)
    expect(timeline.get_by_role("cell")).to_have_text("cell bold")
    pictures = timeline.get_by_role("img")
    eventually(
        lambda: (
            [width > 0 for width in pictures.evaluate_all("all => all.map(i => i.naturalWidth)")]
            == [True] * 2
        ),
        "pictures",
    )
    expect(page.get_by_role("img", name="Memory, with a peak").locator("polyline")).to_have_count(1)
    assert page.locator("#planted, main script, [onerror]").count() == 0
    assert page.title().startswith(box.sandbox_id)
    assert [seen.path for seen in api.requests] == ["/prices"]

    shell(box, "echo live-$((6 * 7))")
    expect(timeline).to_contain_text("live-42")
    press(page, "Security")
    expect(timeline).not_to_contain_text("live-42")
    page.get_by_role("link", name="Alerts").click()
    expect(page.get_by_role("row", name=box.sandbox_id).filter(has_text="denied.test")).to_contain_text(
        "Denied destination"
    )


def test_a_new_sandbox_has_a_terminal_in_a_frame_with_no_origin(server, new_page):
    page = new_page("sandboxes")
    press(page, "New sandbox")
    page.get_by_label("Template").fill("no-such-template")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("not found")
    page.get_by_label("Template").fill("base")
    press(page, "Start")
    press(page, "Terminal")
    press(page, "Open a shell")
    screen = page.frame_locator("iframe").locator(".xterm-rows")
    expect(screen).to_contain_text("$")
    page.keyboard.type("echo é-$((6 * 7))\n")
    expect(screen).to_contain_text("é-42")
    assert page.frames[1].evaluate("origin") == "null"
    page.keyboard.press("Shift+Escape")
    expect(page.get_by_role("button", name="Terminal")).to_be_focused()

    press(page, "End")
    press(page, "End sandbox")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ended")
    assert server.describe(page.url.rpartition("/")[2])["cause"] == "killed"


def test_a_sandboxs_page_gets_nothing_of_a_persons_session(server, base, new_page):
    base.files.write("site/index.html", f'<title>guest</title><iframe src="{server.url}/console/"></iframe>')
    base.commands.run("python3 -m http.server -d site 8000", background=True)
    eventually(lambda: shell(base, "curl -s localhost:8000").exit_code == 0, "the guest's server")
    page = new_page("sandboxes")
    assert page.context.cookies() == []

    guest = page.context.new_page()
    sent = guest.goto(f"http://{base.get_host(8000)}/").request.all_headers()
    assert guest.title() == "guest"
    assert not {"cookie", "x-api-key", "authorization"} & sent.keys()
    assert guest.evaluate("localStorage.length") == 0
    assert guest.frames[1].url.startswith("chrome-error:")
    with guest.expect_response("**/caisson/v1/status") as asked:
        guest.evaluate(
            "url => void fetch(url, {mode: 'no-cors', credentials: 'include'}).catch(() => {})",
            f"{server.url}/caisson/v1/status",
        )
    assert asked.value.status == 401


def test_every_page_opens_from_the_keyboard_and_a_key_is_made_used_and_revoked(server, new_page):
    page = new_page("sandboxes", color_scheme="dark")
    for letter, title, text in [
        ("a", "Approvals", "Nothing is waiting"),
        ("l", "Alerts", "All kinds"),
        ("t", "Templates", "code-interpreter-v1"),
        ("v", "Security score", "has not been measured"),
        ("u", "Usage", "Running sandboxes"),
        ("c", "Access", "This browser"),
    ]:
        page.keyboard.type("g" + letter)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.get_by_role("main")).to_contain_text(text)
    press(page, "New key")
    page.get_by_label("Name").fill("made-here")
    press(page, "Make key")
    secret = page.locator("dialog pre").text_content()
    press(page, "Close")

    other = new_page()
    for key in ["e2b_0", secret]:
        other.get_by_label("API key").fill(key)
        press(other, "Sign in")
    expect(other.get_by_role("banner")).to_contain_text("made-here")
    assert secret not in other.evaluate("JSON.stringify(localStorage)")
    page.get_by_role("row", name="made-here").get_by_role("button", name="Revoke").click()
    press(page, "Revoke")
    expect(page.locator("dialog")).to_have_count(0)
    other.keyboard.type("gt")
    expect(other.get_by_role("alert")).to_have_text("Your session has ended. Sign in again.")

    token = page.evaluate("JSON.parse(Object.values(localStorage)[0]).token")
    press(page, "Sign out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in to Caisson")
    assert server.http("GET", "/caisson/v1/status", key=token).status_code == 401
