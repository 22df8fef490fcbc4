"""The order of the page."""

from causalfair.auditing.page import affected, basis, first_screen, groups
from causalfair.auditing.page.appendix import appendix
from causalfair.auditing.page.subject import Subject
from causalfair.report.document import Section
from causalfair.report.page import Page


def page(
    subject: Subject, title: str, facts: dict[str, str], further: list[Section], max_people: int
) -> Page:
    """The list of people comes late, since on paper it can run to many pages."""
    sections = [
        first_screen.next_steps(subject),
        groups.four_fifths(subject),
        affected.affected(subject),
        basis.basis(subject),
        groups.other_measures(subject),
        *further,
        basis.words(subject),
        affected.flagged(subject, max_people),
        appendix(subject),
    ]
    findings, doubts = first_screen.findings(subject), first_screen.doubts(subject)
    return Page(title, facts, findings, doubts, first_screen.first_step(subject), sections)
