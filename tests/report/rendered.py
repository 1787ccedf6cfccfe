"""Renders Markdown to HTML, and separates its code from its prose."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt

COMMENT_LIMIT = 65_536


class RenderedMarkdown(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags = set()
        self.code = ""
        self.prose = ""
        """The text outside code, in which GitHub parses mentions, links and emoji."""
        self._open_tags = []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
        assert self._open_tags == []

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._open_tags.append(tag)

    def handle_endtag(self, tag):
        assert self._open_tags.pop() == tag

    def handle_data(self, data):
        if "code" in self._open_tags:
            self.code += data
        else:
            self.prose += data
