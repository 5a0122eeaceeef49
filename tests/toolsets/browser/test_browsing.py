"""A real Chromium on a loopback site."""

import asyncio
import io
import re
import ssl
import time
from urllib.parse import parse_qs

import trustme
from PIL import Image

from pantheon.agent import Agent, Policy
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import BrowserToolSet
from tests.toolsets.browser.conftest import SECRET, Visitor

FORM = """<title>Order</title><form method=post action=/order>
<label>Name <input name=name value=old></label>
<label>Size <select name=size><option>Small<option value=L>Large</select></label>
<input type=date name=due aria-label=Due><input readonly aria-label=Price>
<label><input type=checkbox name=cold style="position: absolute; opacity: 0; z-index: -1">
<span style="position: relative">Ship cold</span></label><button>Send</button></form>"""
LOGIN = """<form action=/welcome><input aria-label=Password type=password name=p id=p>
<button type=button onclick="p.type='text'; document.title=p.value; alert(p.value)">Show</button>
</form><iframe srcdoc="<input aria-label=Old type=password value='saved  earlier'>"></iframe>
<input aria-label=PIN type=password value=42>"""


async def test_a_form_is_filled_in_and_submitted_and_nobody_else_is_told(site, visitor, looked_up):
    looked_up.clear()
    site.handle("/order", lambda it: (time.sleep(0.5), it.reply("<h1>Thank you</h1>")))
    await visitor.do("navigate", url=site.add("/form", FORM))

    await visitor.do("type", ref=visitor.ref("Name"), text="Zoë <&> 李")
    assert "It has: Small, Large" in await visitor.fail("type", ref=visitor.ref("Size"), text="XL")
    await visitor.do("type", ref=visitor.ref("Size"), text="large")
    assert "like 2031-12-25" in await visitor.fail("type", ref=visitor.ref("Due"), text="1/2/2031")
    assert "read-only" in await visitor.fail("type", ref=visitor.ref("Price"), text="0")
    assert "[checked]" in await visitor.do("click", ref=visitor.ref("Ship cold"))
    page = await visitor.do("click", ref=visitor.ref("Send"))

    assert 'heading "Thank you"' in page
    sent = [parse_qs(seen.body.decode()) for seen in site.seen if seen.method == "POST"]
    assert sent == [{"name": ["Zoë <&> 李"], "size": ["L"], "cold": ["on"]}]
    assert "Title: Order" in await visitor.do("back")
    assert "no earlier page" in await visitor.fail("back")
    assert set(looked_up) <= {"127.0.0.1"}


async def test_dialogs_on_load_and_on_click_are_reported_and_the_next_call_works(site, visitor):
    html = """<script>confirm('Stay?')</script><p id=o></p>
    <button onclick="o.innerText = 'Answer ' + confirm('Delete it?')">Delete</button>
    <button onclick="o.innerText = prompt('Name?')">Rename</button>"""

    assert 'It said: "Stay?"' in await visitor.do("navigate", url=site.add("/dialogs", html))
    dismissed = await visitor.do("click", ref=visitor.ref("Delete"))
    accepted = await visitor.do("click", ref=visitor.ref("Delete"), accept_dialog=True)
    named = await visitor.do("click", ref=visitor.ref("Rename"), dialog_text="Plate 7")

    assert re.search('dismissed.*"Delete it\\?"', dismissed)
    assert "Answer false" in dismissed
    assert "Answer true" in accepted
    assert "Plate 7" in named


async def test_endless_dialogs_close_their_tab(site, visitor):
    url = site.add("/nag", "<script>for (;;) alert('Again')</script>")

    assert "dialogs without end" in await visitor.fail("navigate", url=url)
    assert "Fine" in await visitor.do("navigate", url=site.add("/fine", "Fine"))


async def test_two_conversations_share_neither_cookies_nor_storage(site, agent, visitor):
    site.add("/in", "<script>localStorage.who = 'maya'</script>", headers={"Set-Cookie": "id=maya"})
    url = site.add(
        "/who", "<script>document.write(document.cookie + ' ' + localStorage.who)</script>"
    )
    stranger = Visitor(agent)

    await visitor.do("navigate", url=f"{site.url}/in")
    mine, theirs = await asyncio.gather(*(it.do("navigate", url=url) for it in (visitor, stranger)))
    await agent.end(stranger.session)
    await visitor.do("close")

    assert "id=maya maya" in mine
    assert "maya" not in theirs
    assert "maya" not in await visitor.do("navigate", url=url)


async def test_a_stale_ref_fails_and_never_reaches_another_element(site, visitor):
    url = site.add("/stale", '<button onclick="this.remove()">Once</button>')
    assert "No page is open" in await visitor.fail("click", ref="e1")
    await visitor.do("navigate", url=url)
    old = visitor.ref("Once")

    await visitor.do("navigate", url=url.replace("127.0.0.1", "shop.test"))
    assert "Take a new snapshot" in await visitor.fail("click", ref=old)
    new = visitor.ref("Once")
    await visitor.do("click", ref=new)
    assert "Take a new snapshot" in await visitor.fail("click", ref=new)


async def test_iframes_and_new_tabs_can_be_used(site, visitor):
    site.handle(
        "/popup",
        lambda it: (time.sleep(0.5), it.reply("<button onclick=window.close()>Done</button>")),
    )
    site.add("/inner", '<a href="popup" target=_blank rel=opener>Open</a>')
    html = """<h1>Outer</h1><iframe src="http://frame.test:%d/inner"></iframe>
    <p style="height: 30000px"></p><iframe loading=lazy src=/inner></iframe>"""
    await visitor.do("navigate", url=site.add("/outer", html % site.port))
    async with asyncio.timeout(60):
        while "Open" not in visitor.page:
            await visitor.do("snapshot")

    assert "This is tab 2" in await visitor.do("click", ref=visitor.ref("Open"))
    assert "Outer" in await visitor.do("snapshot", tab=1)
    await visitor.do("snapshot", tab=2)
    page = await visitor.do("click", ref=visitor.ref("Done"))

    assert "Outer" in page
    assert "Other tabs" not in page


async def test_what_a_key_press_fetches_is_waited_for(site, visitor):
    site.handle("/slow", lambda it: (time.sleep(0.5), it.reply("Fetched later")))
    html = """<input autofocus onkeydown="if (event.ctrlKey && event.key == 'Enter')
    fetch('/slow').then(r => r.text()).then(t => o.innerText = t)"><p id=o></p>"""
    await visitor.do("navigate", url=site.add("/keys", html))

    assert "No key is named" in await visitor.fail("press", key="Shift+Nonsense")
    assert "Fetched later" in await visitor.do("press", key="ctrl+return")


async def test_a_long_page_is_bounded_and_follows_the_scrolling(site, visitor):
    rows = "".join(
        f'<p style="height: 20px; margin: 0">Row {n}. {"x" * 150}</p>' for n in range(400)
    )
    top = await visitor.do("navigate", url=site.add("/long", rows))
    await visitor.do("scroll", direction="down")
    lower = await visitor.do("scroll", direction="down")
    offset = int(re.search(r"offset=(\d+)", top)[1])
    following = await visitor.do("snapshot", offset=offset)

    numbers = [[int(n) for n in re.findall(r"Row (\d+)", page)] for page in (top, lower, following)]
    assert max(len(top), len(lower)) <= 20_000
    assert numbers[0][0] == 0
    assert 30 < numbers[1][0] < 90
    assert numbers[2][0] == numbers[0][-1] + 1


async def test_failures_to_load_give_their_reason(site, visitor):
    assert "404" in await visitor.do("navigate", url=f"{site.url}/absent")
    assert "was not found" in await visitor.fail("navigate", url="http://nowhere.invalid")
    assert "REDIRECTS" in await visitor.fail("navigate", url=site.redirect("/loop", "/loop"))
    assert "Fine" in await visitor.do("navigate", url=site.add("/fine", "Fine"))


async def test_redirects_parts_sockets_and_popups_cannot_reach_a_refused_host(site, other, visitor):
    hop, named = site.redirect("/hop", other.url), f"http://inside.test:{other.port}"
    html = f"""<img src={hop}><script src={named}></script><iframe src={other.url}></iframe>
    <link rel=preconnect href={other.url}><a href={hop} target=_blank>Pop</a><script>
    const tell = what => document.body.append(what + ' failed. ')
    fetch('https://{other.host}').catch(() => tell('Fetch'))
    new WebSocket('ws://{other.host}').onerror = () => tell('Socket')
    new Worker(URL.createObjectURL(new Blob(["fetch('{named}').catch(() => postMessage(1))"])))
        .onmessage = () => tell('Worker')</script>"""

    assert "a loopback address" in await visitor.fail("navigate", url=other.url)
    assert "a loopback address" in await visitor.fail("navigate", url=hop)
    assert "is refused" in await visitor.do("navigate", url=site.add("/parts", html))
    async with asyncio.timeout(60):
        while visitor.page.count(" failed.") < 3:
            await visitor.do("scroll", direction="down")
    assert "is refused" in await visitor.do("click", ref=visitor.ref("Pop"))
    assert other.connections == 0


async def test_an_allowed_websocket_gets_through(site, visitor):
    await visitor.do(
        "navigate", url=site.add("/ws", f"<script>new WebSocket('ws://{site.host}/live')</script>")
    )

    async with asyncio.timeout(60):
        while not [seen for seen in site.seen if seen.headers.get("Upgrade") == "websocket"]:
            await asyncio.sleep(0.05)


async def test_local_files_cannot_be_opened(site, visitor, tmp_path):
    (tmp_path / "private.txt").write_text("Private words")
    file = (tmp_path / "private.txt").as_uri()

    for url in (file, f"view-source:{file}"):
        assert "Only http and https" in await visitor.fail("navigate", url=url)
    assert "UNSAFE_REDIRECT" in await visitor.fail("navigate", url=site.redirect("/to-file", file))
    html = f"<iframe src={file}></iframe><a href={file}>File</a>"
    assert "Private" not in await visitor.do("navigate", url=site.add("/file", html))
    assert "Private" not in await visitor.do("click", ref=visitor.ref("File"))


async def test_proxy_settings_are_honoured(other, visitor, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:pw@{other.host}")
    other.add("http://news.invalid/", "Through the proxy")

    assert "Through the proxy" in await visitor.do("navigate", url="http://news.invalid/")
    assert "proxy answered 404" in await visitor.fail("navigate", url="https://news.invalid/")
    assert {seen.headers["Proxy-Authorization"] for seen in other.seen} == {"Basic bWU6cHc="}

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("news.invalid").configure_cert(tls)

    def tunnel(request):
        request.reply()
        request.close_connection = True
        tls.wrap_socket(request.connection, server_side=True).close()

    other.handle("news.invalid:443", tunnel)
    # Chromium can only judge the certificate if the handshake went through both proxies.
    assert "CERT_AUTHORITY_INVALID" in await visitor.fail("navigate", url="https://news.invalid/")


async def test_a_password_typed_as_text_is_hidden_from_then_on(site, visitor):
    await visitor.do("navigate", url=site.add("/login", LOGIN))
    assert not re.search("saved|: 42", visitor.page)

    typed = await visitor.do("type", ref=visitor.ref("Password"), text="hunter2!")
    shown = await visitor.do("click", ref=visitor.ref("Show"))

    assert "hunter" not in typed + shown
    assert "Title: {{hidden}}" in shown


async def test_a_secret_is_typed_only_on_its_own_site(site, visitor):
    await visitor.do("navigate", url=site.add("/login", LOGIN).replace("127.0.0.1", "evil.test"))

    assert "{{login}}" not in visitor.page
    assert "another site" in await visitor.fail(
        "type", ref=visitor.ref("Password"), text="{{login}}"
    )
    assert "No secret" in await visitor.fail("type", ref=visitor.ref("Password"), text="{{logn}}")
    for key in ("ctrl+v", "ControlOrMeta+Shift+KeyV", "shift+insert"):
        assert "Pasting is switched off" in await visitor.fail("press", key=key)


async def test_a_secret_reaches_the_site_but_not_the_model_the_trace_or_a_screenshot(site):
    site.add("/welcome", "Welcome")
    html = LOGIN.replace("id=p>", 'id=p style="position: fixed; left: 400px; top: 400px">')
    eyes, trace = ScriptedModel(["A login form."]), io.StringIO()
    secrets = {site.url: {"login": SECRET}}
    browser = BrowserToolSet("browser", [site.host], secrets=secrets, vision_model=eyes)
    async with Agent("t", toolsets=[browser], trace=trace) as agent:
        visitor = Visitor(agent)
        assert "{{login}}" in await visitor.do("navigate", url=site.add("/login", html))
        field = visitor.ref("Password")
        await visitor.do("type", ref=field, text="{{login}}")
        await visitor.do("click", ref=visitor.ref("Show"))
        field = visitor.ref("Password")
        assert await visitor.do("vision", question="What is this?") == "A login form."
        page = await visitor.do("type", ref=field, text="{{login}}", submit=True)

    sent = [seen.path for seen in site.seen if seen.path.startswith("/welcome")]
    assert parse_qs(sent[0].partition("?")[2]) == {"p": [SECRET]}
    assert "/welcome?p={{login}}" in page
    assert "browser_type" in trace.getvalue()
    assert "c0rrect" not in trace.getvalue()
    screenshot = Image.open(io.BytesIO(eyes.requests[0].messages[0].parts[0].data))
    assert screenshot.convert("L").crop((405, 404, 500, 416)).getextrema() == (0, 0)


async def test_pictures_are_listed_and_a_download_is_refused(site, visitor):
    png = io.BytesIO()
    Image.new("RGB", (30, 20)).save(png, "PNG")
    site.add("/gel.png", png.getvalue(), "image/png")
    file = site.add("/data", "1,2", headers={"Content-Disposition": "attachment; filename=a.csv"})
    await visitor.do("navigate", url=site.add("/gels", "<img src=gel.png alt='A gel'>"))

    assert await visitor.do("get_images") == f"- {site.url}/gel.png (30 x 20) A gel"
    assert "download of a.csv was refused" in await visitor.do("navigate", url=file)


async def test_calls_in_one_reply_keep_their_order_and_an_approver_sees_the_element(site, tmp_path):
    site.handle("/first", lambda it: (time.sleep(0.3), it.reply("First")))
    site.add("/data", "1,2", headers={"Content-Disposition": 'attachment; filename="../a.csv"'})
    site.add("/second", "<a href=/data>Export</a>")
    visits = [call("browser_navigate", url=f"{site.url}/{page}") for page in ("first", "second")]
    model, previews = ScriptedModel([[*visits, call("browser_snapshot")], "Done."]), []
    browser = BrowserToolSet("browser", [site.host], downloads=tmp_path / "in")

    def approve(asked):
        previews.append(asked.preview)
        return True

    policy = Policy(ask=["write"])
    async with Agent("t", model=model, toolsets=[browser], policy=policy, approve=approve) as agent:
        visitor = Visitor(agent)
        run = await agent.run("Look.", session=visitor.session)
        visitor.page = run.results[2].content
        for _ in range(2):
            assert "Downloaded" in await visitor.do("click", ref=visitor.ref("Export"))

    assert "First" in run.results[0].content
    assert len(previews) == 2
    assert re.fullmatch(rf'link "Export".*\non {site.url}/second', previews[0])
    assert [file.read_text() for file in (tmp_path / "in").iterdir()] == ["1,2", "1,2"]


async def test_a_page_opens_straight_after_one_that_failed(site, other, visitor):
    hop, url = site.redirect("/hop", other.url), site.add("/next", "Arrived")
    for _ in range(3):
        await visitor.fail("navigate", url=hop)
        assert "Arrived" in await visitor.do("navigate", url=url)
