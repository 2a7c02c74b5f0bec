"""Each approval request receives exactly one intentional decision."""

from playwright.sync_api import expect

from hive_subagent.testing import Call, Say, bash, wait_until

DECISIONS = ("allowed", "refused")


def list_decisions(daemon):
    return [entry["text"] for entry in daemon.read_log("a") if entry["text"].startswith(DECISIONS)]


def test_requests_are_shown_untruncated_and_can_be_approved_remembered_or_denied(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    padding = f"# {'x' * 6000}"
    long_command = f"touch allowed {padding} the very end"
    script = daemon.start_subagent(
        "a",
        bash(long_command),
        bash(long_command),
        bash(f"touch refused {padding}"),
        Say("Over."),
        permission_mode="default",
    )
    tab = dashboard()
    card = tab.detail_panel.locator(".approval")
    expect(card).to_contain_text(long_command)
    card.get_by_label("Allow the same from now on").check()
    tab.get_button("Approve").click()

    expect(card).to_contain_text("touch refused")
    expect(card.get_by_role("heading")).to_be_in_viewport()
    expect(card.get_by_label("Allow the same from now on")).not_to_be_checked()
    card.get_by_label("Reason").fill("Not that file.")
    tab.get_button("Refuse").click()
    expect(tab.detail_panel.locator(".fact", has_text="Denied")).to_contain_text("touch refused")
    expect(tab.detail_title).to_be_focused()
    assert daemon.wait_until_settled("a")["result"] == "Over."
    assert [path.name for path in daemon.folder.iterdir()] == ["allowed"]
    assert "Not that file." in script.requests[-1].results[-1]


def test_second_click_of_double_click_does_not_approve(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    daemon.run_subagent("a", bash("touch unseen"), permission_mode="default")
    tab = dashboard()
    tab.get_button("Approve").dispatch_event("click", {"detail": 2})
    tab.get_button("Refuse").click()
    expect(tab.get_row("a")).to_contain_text("Done")
    assert not (daemon.folder / "unseen").exists()


def test_enter_does_not_submit_on_key_repeat_or_on_checkbox(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    daemon.run_subagent("a", [bash(f"touch {name}") for name in "xyz"], permission_mode="default")
    tab = dashboard()
    card, keyboard = tab.detail_panel.locator(".approval"), tab.page.keyboard
    remember_checkbox = card.get_by_label("Allow the same from now on")
    remember_checkbox.press("Enter")
    expect(remember_checkbox).to_be_checked()
    remember_checkbox.press("Enter")

    tab.get_button("Approve").focus()
    keyboard.down("Enter")
    expect(card).to_contain_text("touch y")
    expect(tab.detail_title).to_be_focused()
    expect(tab.get_button("Approve")).to_be_enabled()
    tab.get_button("Approve").focus()
    keyboard.down("Enter")  # still held, so this is a repeat
    keyboard.up("Enter")
    tab.get_button("Refuse").click()
    expect(card).to_contain_text("touch z")
    assert list_decisions(daemon) == ["allowed", "refused"]


def test_reason_and_late_click_do_not_apply_to_next_request(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    view = daemon.run_subagent("a", bash("touch x"), bash("touch y"), permission_mode="default")
    tab = dashboard()
    card = tab.detail_panel.locator(".approval")
    card.get_by_label("Reason").fill("Not x.")
    tab.page.reload()
    expect(card.get_by_label("Reason")).to_have_value("Not x.")
    tab.page.evaluate(
        """() => new MutationObserver((_, observer) => {
            const button = document.querySelector("[value=allow]");
            if (!button) return;
            observer.disconnect();
            button.click();
        }).observe(document.querySelector(".approvals"), {childList: true})"""
    )
    # Freeze the clock, so that the click falls within `CLICK_GUARD_MS`.
    tab.page.evaluate("() => { performance.now = () => 0 }")
    daemon.decide_approval(view, allow=True)
    expect(card).to_contain_text("touch y")
    expect(card.get_by_label("Reason")).to_have_value("")
    tab.get_button("Refuse").click()
    expect(tab.get_row("a")).to_contain_text("Done")
    assert list_decisions(daemon) == ["allowed", "refused"]


def test_pending_approval_shows_cost_and_slot_usage(rig, dashboard):
    daemon = rig.serve(sandbox="off", max_running=1)
    tab = dashboard()
    expect(tab.page.locator("#totals")).to_contain_text("0 of 1 slot in use")
    daemon.run_subagent(
        "a", Call("WebFetch", {"url": "https://example.org/", "prompt": "Read it."})
    )
    cost_cell = tab.get_row("a").locator(".cost")
    expect(cost_cell).not_to_have_text("$0.00")
    # The request can arrive before the cost of the reply that contains it is complete.
    wait_until(lambda: cost_cell.text_content() == f"${daemon.get_status('a')['cost_usd']:.2f}")
    expect(tab.page.locator("#totals")).to_contain_text("1 of 1 slot in use")
    banners = tab.page.locator("#banners")
    expect(banners).to_contain_text("The slots are full. 1 of 1 waits for an approval.")
    tab.get_button("Refuse").click()
    expect(banners).to_be_empty()
