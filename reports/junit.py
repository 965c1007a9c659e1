"""A run as JUnit XML: a suite for each target, and a test for each result."""

from xml.etree import ElementTree

from . import words
from .model import Result, Run


def _add_case(suite: ElementTree.Element, result: Result) -> None:
    case = ElementTree.SubElement(
        suite,
        "testcase",
        classname=words.plain(result.check),
        name=words.plain(result.how),
        time=f"{result.seconds:.3f}",
    )
    report = "\n\n".join(
        "\n".join([words.plain(", ".join(finding.kinds)), *words.finding_lines(finding)]) for finding in result.findings
    )
    message = words.plain(words.extent(result))
    if any(not finding.accepted for finding in result.findings):
        ElementTree.SubElement(case, "failure", message=message).text = report
    elif result.unfinished:
        ElementTree.SubElement(case, "error", message=message)
    elif result.findings:
        # JUnit has no expected failure. A skip keeps it visible without calling it a pass.
        ElementTree.SubElement(case, "skipped", message=f"accepted by the baseline: {message}").text = report
    elif result.verdict == "skip":
        ElementTree.SubElement(case, "skipped", message=message)
    notes = filter(None, [words.conditions(result), *map(words.figure, result.measurements)])
    if text := "\n".join(map(words.plain, notes)):
        ElementTree.SubElement(case, "system-out").text = text


def render_junit(run: Run) -> str:
    root = ElementTree.Element("testsuites", name="seamproof")
    for each in run.targets:
        suite = ElementTree.SubElement(root, "testsuite", name=words.plain(each.target.label))
        for result in each.results:
            _add_case(suite, result)
        for fails, note in words.comparison_notes(each):
            if fails:
                case = ElementTree.SubElement(suite, "testcase", classname="comparison", name=words.plain(note))
                ElementTree.SubElement(case, "failure", message=words.plain(note))
        suite.set("tests", str(len(suite)))
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
