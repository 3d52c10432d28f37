"""Reads what the report page shows."""


def numbers(tab):
    """Of the steps in the list."""
    return [int(number) for number in tab.locator("#rows .number").all_inner_texts() if number]


def figures(tab, selector):
    """The tiles, or a panel's figures, by their names and without their remarks."""
    pairs = "all => all.map(each => [each.firstChild.textContent, each.lastChild.firstChild.textContent])"
    return dict(tab.locator(f"{selector} > div").evaluate_all(pairs))


def table_rows(tab, selector):
    """The cells of each row in sight, without its remark and its bar."""
    cells = """rows => rows.map(row => [
        (row.querySelector("a, button") ?? row.cells[0]).textContent.trim(),
        ...[...row.querySelectorAll("[data-heading]")].map(cell => cell.textContent),
    ])"""
    return tab.locator(f"{selector} tbody:not([hidden]) tr").evaluate_all(cells)


def chips(tab):
    return tab.locator("#filter .chip span").all_inner_texts()
