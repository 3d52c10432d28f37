"""The page's style sheet. An `i` is a bar, and takes the colour of its class."""

STYLE = """
:root { color-scheme: light dark; --page: #f7f7f5; --card: #fff; --ink: #1d2025; --quiet: #626872;
  --line: #e2e3e1; --chat: #2f6fd0; --tool: #1f8f6b; --agent: #8657c9; --lost: #b56400; --failed: #cf3434 }
@media (prefers-color-scheme: dark) {
  :root { --page: #15171a; --card: #1e2125; --ink: #e6e8ea; --quiet: #9aa1ab; --line: #32363c;
    --chat: #6ba1f2; --tool: #4cc39b; --agent: #b18ceb; --lost: #eda53e; --failed: #f27474 }
}
* { box-sizing: border-box }
body { margin: 0; background: var(--page); color: var(--ink); font: 14px/1.45 system-ui, sans-serif }
main { max-width: 1180px; margin: auto; padding: 24px 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 }
h2, figcaption { font-size: 16px; font-weight: 600; margin: 0 0 8px }
p { margin: 4px 0 }
small { display: block; font-size: 12px; font-weight: 400; color: var(--quiet) }
.quiet, dt, th, .axis, .legend { color: var(--quiet) }
.warning { border-left: 3px solid var(--lost); background: var(--card); padding: 6px 10px }
.chat { color: var(--chat) } .execute_tool { color: var(--tool) } .invoke_agent { color: var(--agent) }
.lost { color: var(--lost) } .failed { color: var(--failed) } .other { color: #9aa1ab }
i { display: block; background: currentColor; print-color-adjust: exact }
section, figure, .tiles div { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 16px; margin: 0 }
section, .tiles, .charts { margin: 14px 0 }
.tiles { display: flex; flex-wrap: wrap; gap: 14px }
.tiles div { flex: 1 1 auto; min-width: 110px }
dd { margin: 0; font-size: 22px; font-weight: 600 }
.charts { display: grid; gap: 14px; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
.legend, .axis { font-size: 12px }
.legend span { margin-right: 14px; display: inline-block }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px }
.columns { display: flex; gap: 2px; height: 150px; border-top: 1px dashed var(--line);
  border-bottom: 1px solid var(--quiet) }
.columns div { flex: 1; max-width: 72px; display: flex; flex-direction: column-reverse }
.columns div:hover, tbody tr:hover { background: var(--page) }
.scrolls { overflow-x: auto; margin-top: 12px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 0 4px 14px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line) }
th { font-weight: 600 }
tr > :first-child { text-align: left; white-space: normal; padding-left: 0; width: 36%;
  min-width: 8em; unicode-bidi: plaintext }
tr > :nth-child(2) { text-align: left; width: 22% }
.waterfall tr > :first-child { width: 30% }
.waterfall tr > :nth-child(2) { width: 42% }
.track i { height: 10px; min-width: 2px; border-radius: 2px }
details { border-top: 1px solid var(--line); padding: 8px 0 }
summary { cursor: pointer }
@media (max-width: 640px) { .ranking tr > :nth-child(2) { display: none } .waterfall { min-width: 560px } }
"""
