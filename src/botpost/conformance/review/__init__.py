"""The spec, laid out for a reviewer: citations, generated pages, and the HTML report."""

from botpost.conformance.review.citations import citation_problems
from botpost.conformance.review.pages import stale_diagrams, write_diagrams
from botpost.conformance.review.report import write_report

__all__ = ["citation_problems", "stale_diagrams", "write_diagrams", "write_report"]
