"""The title and the notifications for subagents that await input."""

from playwright.sync_api import expect

from hive_subagent.testing import need_help

# A headless browser cannot display notifications.
MOCK_NOTIFICATION_SCRIPT = """
window.notifications = [];
window.Notification = class extends EventTarget {
    static permission = "default";
    static requestPermission = async () => (Notification.permission = "granted");
    constructor(title, {body}) {
        super();
        notifications.push(Object.assign(this, {title, body}));
    }
    close() {}
};
"""


def test_hidden_tab_updates_title_count_and_notifies_when_enabled(daemon, new_tab):
    daemon.run_subagent("old", need_help("Waiting already?"))
    tab = new_tab()
    page = tab.page
    page.add_init_script(MOCK_NOTIFICATION_SCRIPT)
    tab.open_dashboard(daemon.home.token)
    expect(page).to_have_title("(1) hive-subagent")
    tab.set_hidden(True)
    daemon.run_subagent("unheard", need_help("Before it is on?"))
    expect(page).to_have_title("(2) hive-subagent")

    tab.get_button("Notify").click()
    expect(page.locator("#notify")).to_have_attribute("aria-pressed", "true")
    daemon.run_subagent("new", need_help("Which port?"))
    expect(page).to_have_title("(3) hive-subagent")
    notifications = page.evaluate("notifications.map(({title, body}) => [title, body])")
    assert notifications == [["new: Has a question", "Which port?"]]

    tab.set_hidden(False)
    page.evaluate("notifications[0].dispatchEvent(new Event('click'))")
    expect(tab.detail_panel).to_contain_text("Which port?")
    for name in ("unheard", "old"):
        daemon.call("remove", name=name)
    expect(page).to_have_title("(1) hive-subagent")
    assert page.evaluate("notifications.length") == 1
