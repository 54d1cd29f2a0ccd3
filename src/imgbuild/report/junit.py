"""JUnit XML: a suite for each cell, with a case for the cell itself and for each of its tests."""

from collections.abc import Sequence
from xml.etree import ElementTree

from imgbuild.model import RunRecord
from imgbuild.support.text import clean

_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(results: Sequence[RunRecord]) -> str:
    root = ElementTree.Element("testsuites", name="imgbuild")
    for result in results:
        suite = ElementTree.SubElement(root, "testsuite", name=clean(result.title))
        errors = [
            f"{f.cause}: {f.message}. {f.fix}" for f in result.findings if f.severity == "error"
        ]
        cases = [("image", result.status, "\n".join(errors) or result.note)]
        for test in result.tests:
            where = f"{test.device} {test.arch}" if test.arch else test.device
            where += ", emulated" if test.emulated else ""
            cases.append((f"{test.name} [{where}]", test.status, test.detail or ""))
        for name, status, detail in cases:
            case = ElementTree.SubElement(
                suite, "testcase", classname=clean(result.title), name=clean(name)
            )
            if status in _ELEMENTS:
                message = clean(detail).partition("\n")[0]
                ElementTree.SubElement(case, _ELEMENTS[status], message=message).text = clean(
                    detail
                )
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
