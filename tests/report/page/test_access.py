"""Paper, phones, keyboards and WCAG 2.2 AA."""

import base64
import re

import pypdfium2
import pytest
from axe_playwright_python.sync_playwright import Axe

pytestmark = pytest.mark.slow

OUT_OF_REACH = """() => [...document.querySelectorAll("table > tbody > tr > *")].filter(cell => {
  const box = cell.getBoundingClientRect();
  return box.right > innerWidth || box.left < 0 || cell.scrollWidth > cell.clientWidth + 1;
}).map(cell => cell.textContent)"""
IN_SIGHT = """() => {
  const box = document.activeElement.getBoundingClientRect();
  const top = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
  return top === document.activeElement;
}"""
WCAG = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]


def test_paper_has_the_filter_its_rows_and_headings_on_each_sheet(page, risk):
    page.get_by_label("Group", exact=False).last.select_option(label="African-American")
    count = int((risk.flagged["group"] == "African-American").sum())
    stated = f"{count} of the {len(risk.flagged)} people flagged match: group “African-American”."
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert (page.locator("#people .person").count(), page.inner_text("#count")) == (count, stated)
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("#people .person").count() == 25
    sheets = [sheet.get_textpage() for sheet in pypdfium2.PdfDocument(page.pdf(format="A4"))]
    texts = [" ".join(sheet.get_text_bounded().split()) for sheet in sheets]
    assert stated in " ".join(texts)
    assert not re.search("Select an id|Download those|Next rows", " ".join(texts))
    rows = [len(re.findall(r"(?:harmed|favoured) 0\.", text)) for text in texts]
    assert sum(rows) == count
    listing = [sheet for sheet, n in enumerate(rows) if n]
    assert len(listing) > 2
    assert all("as score" in texts[sheet] for sheet in listing)
    sheet = sheets[listing[1]]
    letter = sheet.get_textobj(sheet.search("harmed").get_next()[0])
    assert letter.get_font_size() * letter.get_matrix().a > 8.9


def test_the_keyboard_sees_its_row_and_can_skip_the_list(page):
    page.set_viewport_size({"width": 1280, "height": 400})
    page.locator("#people button").last.focus()
    for _ in range(24):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(IN_SIGHT)
    page.keyboard.press("Enter")
    assert page.locator(".explanation").count() == 1
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("document.activeElement.textContent") == "Skip past the list"
    page.keyboard.press("Enter")
    for _ in range(3):  # past the two buttons that turn the page
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.textContent") == "Back to the top of the list"


def test_every_column_is_in_reach_and_pictures_can_be_read(page):
    page.locator("#people button").first.click()
    for width in (1280, 930, 375, 320):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OUT_OF_REACH) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    sizes = "[...document.images].map(image => [image.src, image.width, image.naturalWidth])"
    for source, shown, natural in page.evaluate(sizes):
        svg = base64.b64decode(source.partition(",")[2]).decode()
        points = [4 / 3 * float(size) for size in re.findall(r"font-size: ([\d.]+)px", svg)]
        pixels = [float(size) for size in re.findall(r'font-size="(\d+)"', svg)]
        assert min(points + pixels) * shown / natural > 10
    page.locator(".wider:visible").first.wait_for()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_axe_finds_no_fault(page, width, scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate(f"matchMedia('(prefers-color-scheme: {scheme})').matches")
    page.locator("#people button").first.click()
    found = Axe().run(page, options={"runOnly": WCAG, "resultTypes": ["violations"]})
    assert found.violations_count == 0, found.generate_report()
    assert {"color-contrast", "target-size"} <= {rule["id"] for rule in found.response["passes"]}
