// The dialog that starts a subagent.

import { sendJson } from "./data/api.js";
import { postOnce } from "./data/messages.js";
import { createDefinitionList } from "./detail/text.js";
import { openDialog } from "./dom.js";
import { persistDraft } from "./forms/drafts.js";
import { addFields, getFormValues } from "./forms/fields.js";
import { handleSubmit } from "./forms/submit.js";

const MAX_SUGGESTED_DIRECTORIES = 20;

export function openStartDialog(store, onStarted) {
  const dialog = openDialog("start");
  const [form, preview] = [dialog.querySelector("form"), dialog.querySelector(".preview")];
  const directories = [...new Set(store.ordered.map((view) => view.project))];
  const suggestions = directories
    .slice(0, MAX_SUGGESTED_DIRECTORIES)
    .map((directory) => new Option("", directory));
  dialog.querySelector("datalist").append(...suggestions);
  addFields(form, "subagents", ["dry_run"]);
  const clearDraft = persistDraft(form, "start");
  form.addEventListener("input", () => preview.replaceChildren());
  handleSubmit(form, async (button) => {
    const body = getFormValues(form);
    if (button.value === "preview") {
      const { dry_run, ...launch } = await sendJson("POST", "subagents", {
        ...body,
        dry_run: true,
      });
      preview.replaceChildren(createDefinitionList(launch));
      preview.scrollIntoView({ block: "nearest" });
      return;
    }
    const { name } = await postOnce("start", "subagents", body);
    clearDraft();
    dialog.close();
    onStarted(name);
  });
}
