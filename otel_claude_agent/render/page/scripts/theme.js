// Light or dark: as the system is, until the user switches. The browser remembers that, if it may.

const THEME_KEY = "otel-claude-theme";

function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return undefined; // A sandboxed frame, or a browser that is set to store nothing.
  }
}

function restoreTheme() {
  const theme = withStorage((storage) => storage.getItem(THEME_KEY));
  if (theme) document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
}
