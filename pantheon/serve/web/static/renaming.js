// The dialog that renames a conversation.

import { conversationPath, request } from "./api.js";
import { openDialog } from "./dialogs.js";
import { byId, reporting } from "./dom.js";

export function askForTitle(conversation, onRenamed) {
  const [dialog, box] = [openDialog("renaming", conversation), byId("new-title")];
  box.value = conversation.title;
  box.select();
  box.focus();
  box.form.onsubmit = (event) => {
    event.preventDefault();
    reporting(async () => {
      await request("PATCH", conversationPath(conversation.id), { title: box.value });
      dialog.close();
      onRenamed();
    });
  };
}
