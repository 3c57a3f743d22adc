"""A model card's Markdown as a tree of elements, which a page can build without any markup."""

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from ..util.schema import Result

# People may edit a card. Links, images and HTML stay text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")
_PARSER.disable(["link", "image", "autolink", "reference"])


class Element(Result):
    tag: str
    """An HTML tag, such as h2, p, table or em."""
    children: list["Element | str"]


def _elements(node: SyntaxTreeNode) -> list[Element | str]:
    if node.type == "text":
        return [node.content]
    if node.type == "softbreak":
        return [" "]
    if node.type in ("code_inline", "code_block", "fence"):
        return [Element(tag="code", children=[node.content])]
    children = [element for child in node.children for element in _elements(child)]
    if node.is_root or node.type == "inline" or node.hidden:
        return children
    return [Element(tag=node.tag, children=children)]


def parse_markdown(text: str) -> Element:
    return Element(tag="article", children=_elements(SyntaxTreeNode(_PARSER.parse(text))))
