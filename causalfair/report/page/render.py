"""A whole page."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files

from causalfair.report.document import Section, template
from causalfair.report.page.parts import Linked, prepared

_SCRIPTS = ("page.js", "people.js")


@dataclass(frozen=True)
class Page:
    title: str
    facts: dict[str, str]
    findings: list[Section]  # these and `doubts` make the first screen
    doubts: Section
    first_step: Linked
    sections: list[Section]

    def to_html(self) -> str:
        folder = files("causalfair.report") / "templates"
        script = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SCRIPTS)
        sections = [section for _, section in prepared(self.sections)]
        html: str = template("page.html").render(
            title=self.title,
            facts=self.facts,
            findings=prepared(self.findings),
            doubts=prepared([self.doubts]),
            first_step=prepared([self.first_step]),
            sections=sections,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return html
