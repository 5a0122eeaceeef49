"""Going between conversations: the list, the dialogs, drafts, sending and editing."""

import asyncio
import io
import re

import PIL.Image

from pantheon import Agent, Saved, ToolSet, tool
from pantheon.core.messages import Reply, Text, Usage
from pantheon.testing import ScriptedModel, call
from tests.serve.web.client import Dictated, served
from tests.serve.web.page.actions import (
    attach,
    box,
    button,
    expect,
    files_agent,
    in_browser,
    open_conversation,
    path_of,
    send,
    switch,
    visiting,
)

pytestmark = in_browser


def agreeable(replies=5):
    return Agent("a", model=ScriptedModel(["Yes."] * replies))


async def answered(client, *texts):
    for text in texts:
        await client.until(await client.begin(text))


async def titles(client):
    return [each["title"] for each in (await client.ask("GET", "/conversations"))["conversations"]]


async def test_dialogs_name_their_conversation_and_close_on_navigation(page):
    async with served(agreeable()) as client:
        await answered(client, "Apples", "Beans")
        await page.goto(client.site.link)
        await open_conversation(page, "Apples")
        for opener in ("Trace", "Toolsets", "Details", "Delete this conversation"):
            await open_conversation(page, "Beans")
            await button(page, opener).click()
            await expect(page.get_by_role("dialog", name="Beans")).to_be_visible()
            await page.go_back()
            await expect(page.get_by_role("dialog")).to_have_count(0)

        await button(page, "Delete this conversation").click()
        await page.get_by_role("dialog", name="Apples").get_by_text("Delete", exact=True).click()

        await expect(page.locator("#welcome")).to_be_visible()
        assert await titles(client) == ["Beans"]


async def test_a_late_answer_for_one_conversations_dialog_does_not_fill_anothers(page, tmp_path):
    async with served(files_agent(tmp_path, "Yes.", "Yes.")) as client:
        await answered(client, "Apples", "Beans")
        await page.goto(client.site.link)
        held = asyncio.Queue()
        await page.route("**/toolsets", lambda route: held.put_nowait(route), times=1)
        for title in ("Apples", "Beans"):
            await open_conversation(page, title)
        await button(page, "Toolsets").click()
        late = await held.get()
        await page.go_back()
        await button(page, "Toolsets").click()
        await expect(page.get_by_role("switch", name="files")).to_be_checked()
        async with page.expect_event("requestfinished", lambda each: "toolsets" in each.url):
            await late.continue_()

        await page.get_by_role("switch", name="files").uncheck()
        await page.keyboard.press("Escape")
        await expect(button(page, "Off: files")).to_be_visible()


async def test_files_stay_with_their_draft(page):
    async with served(agreeable()) as client:
        await answered(client, "Apples", "Beans")
        await page.goto(client.site.link)
        await open_conversation(page, "Apples")
        await attach(page, pay_txt=b"Salaries")

        await open_conversation(page, "Beans")
        await send(page, "Hello.")
        await expect(page.locator(".prompt")).to_have_text(["Beans", "Hello."])

        await open_conversation(page, "Apples")
        await send(page, "Here.")
        await expect(page.locator(".prompt")).to_have_text(["Apples", "Here.pay.txtSalaries"])
        await expect(page.locator("#files li")).to_have_count(0)


async def test_twelve_attachments_scroll_on_a_phone(page):
    await page.set_viewport_size({"width": 375, "height": 560})
    async with visiting(page, agreeable()):
        await attach(page, **{f"the-quarterly-report-of-region-{n}_txt": b"x" for n in range(12)})

        await expect(page.locator("#files li")).to_have_count(12)
        await expect(button(page, "Send")).to_be_in_viewport(ratio=1)
        await button(page, "Remove the-quarterly-report-of-region-11.txt").click()
        await expect(page.locator("#files li")).to_have_count(11)


async def test_a_large_csv_goes_to_the_workspace_and_the_model_reads_it_there(page, tmp_path):
    table = b"id,name\r\n" + b"".join(b"%d,caf\xe9 number %d\r\n" % (n, n) for n in range(85_000))

    def read_it(request):
        told = request.messages[0].text
        assert len(told) < 2000
        return call("read_file", path=re.search(r"workspace as (\S+\.csv)", told)[1])

    async with visiting(page, files_agent(tmp_path, read_it, "Read.")):
        await attach(page, **{"../my sales_csv": table, "note_txt": b"In euros."})
        await send(page, "Sum it.")

        await expect(page.locator(".reply")).to_have_text("Read.")
        await expect(page.locator(".output")).to_contain_text("number 12")
        await expect(page.locator(".prompt")).to_contain_text("note.txtIn euros.")
    assert len(table) > 2_000_000
    assert [each.read_bytes() for each in (tmp_path / "uploads").iterdir()] == [table]


async def test_sixty_conversations_can_be_paged_by_keyboard_searched_and_renamed(page):
    async with served(agreeable()) as client:
        await answered(client, "Plan the trip. " + "Early. " * 20 + "To ZÜRICH")
        for _ in range(59):
            await client.begin()
        await page.goto(client.site.link)
        links = page.locator("#conversations a")

        await button(page, "Show older").press("Enter")
        await expect(links).to_have_count(60)
        await expect(links.nth(50)).to_be_focused()

        await page.get_by_label("Search conversations").fill("zürich plan")
        await expect(links).to_have_count(1)
        await links.click()
        await button(page, "Rename this conversation").click()
        await page.keyboard.type("<b>Swiss</b> days\n")
        await expect(page.locator("#title")).to_have_text("<b>Swiss</b> days")
        await page.get_by_label("Search conversations").fill("geneva")
        await expect(page.get_by_text("No conversation has")).to_be_visible()
        await page.get_by_label("Search conversations").fill("swiss")
        await expect(links).to_contain_text(["<b>Swiss</b> days"])


async def test_a_message_with_only_a_file_gets_its_name_as_a_title(page):
    PIL.Image.new("RGB", (7, 7)).save(png := io.BytesIO(), "PNG")
    async with visiting(page, agreeable()):
        for name, data in (("plot.png", png.getvalue()), ("rows.csv", b"a,b\n1,2\n")):
            await page.get_by_role("link", name="New conversation").click()
            await expect(page.locator("#welcome")).to_be_visible()
            await attach(page, **{name.replace(".", "_"): data})
            await button(page, "Send").click()
            await expect(page.locator("#title")).to_have_text(name)


async def test_an_old_token_link_signs_nobody_out(page):
    async with visiting(page, agreeable()) as client:
        other = await page.context.new_page()
        async with other.expect_response(lambda each: each.status == 401):
            await other.goto(f"{client.site.url}/#token=the-token-of-last-week")

        for tab in (other, page):
            await send(tab, "Hello.")
            await expect(tab.locator(".reply")).to_have_text("Yes.")


async def test_a_new_token_link_replaces_a_stale_token(page):
    async with visiting(page, agreeable()) as client:
        await page.evaluate("localStorage.setItem('pantheon-token', 'stale')")
        await page.goto("about:blank")
        await page.goto(client.site.link)
        await send(page, "Hello.")
        await expect(page.locator(".reply")).to_have_text("Yes.")


async def lose_answers(page, pattern, times):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, lose, times=times)


async def test_a_message_or_a_steer_whose_answer_is_lost_arrives_once(page):
    model = Dictated()
    async with visiting(page, Agent("a", model=model)) as client:
        await lose_answers(page, "**/messages", 1)
        await lose_answers(page, "**/steer", 1)
        await send(page, "Pay.")
        await page.get_by_placeholder("Write to steer").fill("In euros.")
        await page.keyboard.press("Enter")
        await expect(box(page)).to_have_value("")
        model.say("Paying.", None, "Paid.", None)

        await expect(page.locator(".reply")).to_have_text(["Paying.", "Paid."])
        await expect(page.locator(".prompt")).to_have_text(["Pay.", "In euros."])
        assert await titles(client) == ["Pay."]


async def test_sending_again_after_every_answer_was_lost_and_a_reload_doubles_nothing(page):
    async with visiting(page, agreeable()) as client:
        await lose_answers(page, "**/messages", 3)
        await send(page, "Pay.")
        await expect(page.get_by_role("alert")).to_contain_text("will not be doubled")
        await page.reload()
        await button(page, "Send").click()

        await expect(page.locator("article")).to_have_text(["Pay.", "Yes."])
        await send(page, "Pay.")  # This one is meant.
        await expect(page.locator("article")).to_have_text(["Pay.", "Yes."] * 2)
        assert await titles(client) == ["Pay."]


async def test_a_switch_survives_a_reload_before_the_first_message_and_a_second_tab(page, tmp_path):
    agent = files_agent(tmp_path, lambda request: f"Tools: {len(request.tools.definitions)}")

    @agent.tool
    def ping() -> None:
        """Ping."""

    async with visiting(page, agent) as client:
        await switch(page, "files", on=False)
        await page.reload()
        await expect(button(page, "Off: files")).to_be_visible()
        await send(page, "Hello.")
        await expect(page.locator(".reply")).to_have_text("Tools: 1")
        await switch(page, "files", on=True)
        await expect(page.locator("#chips button")).to_have_count(0)

        stale = await page.context.new_page()
        await stale.route("**/events?*", lambda route: route.abort())
        await stale.goto(page.url)
        await button(stale, "Toolsets").click()
        await expect(stale.get_by_role("switch", name="files")).to_be_checked()
        await switch(page, "files", on=False)
        await button(page, "Off: files").click()
        await stale.get_by_role("switch", name="functions").uncheck()

        await expect(page.get_by_role("switch", name="functions")).not_to_be_checked()
        await expect(stale.get_by_role("switch", name="files")).not_to_be_checked()
        off = (await client.ask("GET", path_of(page)))["disabled_toolsets"]
        assert off == ["files", "functions"]


class Cart(ToolSet):
    items: Saved[list[str]] = []

    @tool(effect="read")
    def add(self, item: str) -> int:
        """Add an item."""
        self.items.append(item)
        return len(self.items)


async def test_an_edit_runs_again_from_there_and_the_details_show_cost_and_state(page):
    def buy(item):
        parts = call("add", item=item), Text(f"Got {item}.")
        return [Reply((part,), Usage(1, 900, 10, cost=0.125)) for part in parts]

    model = ScriptedModel([*buy("tea"), *buy("jam"), "No shop."])
    async with visiting(page, Agent("a", model=model, toolsets=[Cart("cart")])):
        await send(page, "Tea.")
        await expect(page.locator(".reply")).to_have_text("Got tea.")
        await attach(page, list_txt=b"Seedless")
        await send(page, "Jam.")
        await expect(page.locator(".reply")).to_have_text(["Got tea.", "Got jam."])
        await button(page, "$0.5000 so far").click()
        await expect(page.locator("#usage")).to_contain_text("$0.5000 · 4 requests")
        await expect(page.locator("#state")).to_have_text('cart.items["tea","jam"]')
        await page.keyboard.press("Escape")
        await switch(page, "cart", on=False)

        await box(page).fill("A draft")
        await button(page, "Edit this message").nth(1).click()
        await expect(box(page)).to_have_value("Jam.")
        await send(page, "Honey.")
        await expect(box(page)).to_have_value("A draft")
        await page.reload()

        shown = ["Tea.", "Got tea.", "Honey.list.txtSeedless", "No shop."]
        await expect(page.locator("article:visible")).to_have_text(shown)
        await expect(page.locator(".rewound")).to_contain_text("Got jam.")
        await button(page, "Details").click()
        await expect(page.locator("#state")).to_have_text('cart.items["tea"]')
    assert "Jam." not in str(model.requests[-1].messages)
    assert "Seedless" in model.requests[-1].messages[-1].text
    assert not model.requests[-1].tools.definitions


async def test_task_lists_and_maths_are_rendered(page):
    reply = (
        "- [x] Fit $x^2$\n- [ ] Pay $5 or $10\n\n\\[\n\\frac{a}{b}\n- \\href{javascript:f()}c\n\\]"
    )
    async with visiting(page, Agent("a", model=ScriptedModel([reply]))):
        await send(page, "Go.")

        await expect(page.get_by_role("checkbox", name="Done")).to_be_checked()
        await expect(page.locator(".reply li")).to_have_text(["Fit x2", "Pay $5 or $10"])
        parts = page.locator("math[display=block] mfrac mi")
        above, below = [await parts.nth(n).bounding_box() for n in (0, 1)]
        assert above["y"] + above["height"] <= below["y"]
        await expect(page.locator(".markdown [href]")).to_have_count(0)


async def test_saved_numbers_that_javascript_lacks_are_shown_as_they_are(page):
    class Lab(ToolSet):
        readings: Saved[list[int | float]] = []

        @tool(effect="read")
        def measure(self) -> str:
            """Take readings."""
            self.readings += [float("nan"), float("-inf"), 2**63 + 1]
            return "Measured."

    model = ScriptedModel([call("measure"), "Done."])
    async with visiting(page, Agent("a", model=model, toolsets=[Lab])):
        await send(page, "Measure.")
        await expect(page.locator(".reply")).to_have_text("Done.")
        await expect(page.locator(".card .status")).to_have_text("Done")
        await button(page, "Details").click()
        shown = 'Lab.readings["NaN","-Infinity",9223372036854775809]'
        await expect(page.locator("#state")).to_have_text(shown)
