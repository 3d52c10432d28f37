// Starts the page.

/** Shows all the rows of a table in place of its first ones. */
function unfoldTable(button) {
  const body = button.closest("tbody");
  const position = button.closest("tr").sectionRowIndex;
  body.hidden = true;
  body.nextElementSibling.hidden = false;
  body.nextElementSibling.rows[position].querySelector("a")?.focus({ preventScroll: true });
}

/** A click anywhere in a table's row counts as one on its link, unless it selects text. */
function handleClick(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const row = getSelection().isCollapsed ? event.target.closest(".ranking tbody tr") : null;
  const control = event.target.closest("a, .ranking button") ?? row?.querySelector("a, button");
  if (!control) return;
  event.preventDefault();
  if (control.matches("a")) followLink(control.getAttribute("href"));
  else unfoldTable(control);
}

restoreTheme();
listenToToolbar();
byId("theme").addEventListener("click", switchTheme);
addEventListener("click", handleClick);
addEventListener("keydown", pressKey);
addEventListener("popstate", followAddress);
addEventListener("pagehide", writePendingAddress);
showState({ isOverview: true });
