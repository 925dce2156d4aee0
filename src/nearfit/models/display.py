"""The display methods that every kind of result shares.

This is the one place that imports upwards, and only when a method is called.
"""

from os import PathLike
from typing import Any


class Displayable:
    def to_dict(self) -> dict[str, Any]:
        """The result as JSON: plain values, no NaN, and no keys that do not apply.

        Examples
        --------
        >>> record = nf.fit("CRIME ~ INC", "example:columbus").to_dict()
        """
        from nearfit.report.show import as_dict

        return as_dict(self)

    def to_markdown(self) -> str:
        """The tables and notes as Markdown.

        Examples
        --------
        >>> text = nf.fit("CRIME ~ INC", "example:columbus").to_markdown()
        """
        from nearfit.report.show import as_markdown

        return as_markdown(self)

    def to_latex(self) -> str:
        """The tables as LaTeX.

        Examples
        --------
        >>> text = nf.fit("CRIME ~ INC", "example:columbus").to_latex()
        """
        from nearfit.report.show import as_latex

        return as_latex(self)

    def report(self, path: str | PathLike[str], command: str | None = None) -> None:
        """Write the report to a file.

        Parameters
        ----------
        path : its suffix names the form: .html, .md, .tex, .txt or .json.
        command : a command line to show as what made it.

        Examples
        --------
        >>> nf.fit("CRIME ~ INC", "example:columbus").report("crime.md")
        """
        from nearfit.report.show import write_report

        write_report(self, path, command)

    def plot(self, figure: str | None = None, **options: Any) -> Any:
        """A matplotlib figure.

        Parameters
        ----------
        figure : any of the report's, by name; by default the main one.
        options : those that the figure takes.

        Examples
        --------
        >>> figure = nf.fit("CRIME ~ INC", "example:columbus").plot("qq")
        """
        from nearfit.report.show import plot

        return plot(self, figure, **options)

    def __repr__(self) -> str:
        from nearfit.report.show import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from nearfit.report.show import as_notebook_html

        return as_notebook_html(self)
