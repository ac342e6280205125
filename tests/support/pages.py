"""A browser with scripts off: it follows links, and sends the forms that a page really has."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import httpx


@dataclass
class Element:
    tag: str
    attributes: dict
    parents: list
    text: str = ""
    children: list = field(default_factory=list)

    def __getitem__(self, name):
        return self.attributes.get(name)

    @property
    def words(self):
        return " ".join(self.text.split())


class _Parser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.root = Element("document", {}, [])
        self._open = [self.root]
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        element = Element(tag, {name: value or "" for name, value in attributes}, self._open[:])
        for parent in self._open:
            parent.children.append(element)
        if tag not in ("input", "meta", "link", "img", "br", "hr"):
            self._open.append(element)

    def handle_endtag(self, tag):
        if self._open[-1].tag == tag:
            self._open.pop()

    def handle_data(self, data):
        for element in self._open:
            element.text += data


class Page:
    def __init__(self, client, response):
        self._client, self.response, self.status = client, response, response.status_code
        self._root = _Parser(response.text).root
        self.text = self._root.words

    def __contains__(self, words):
        return words in self.text

    def __repr__(self):
        return f"<{self.status} {self.response.url}: {self.text}>"

    def all(self, tag, **attributes):
        found = (each for each in self._root.children if each.tag == tag)
        return [each for each in found if attributes.items() <= each.attributes.items()]

    def links(self, words):
        return [each["href"] for each in self.all("a") if each.words.startswith(words)]

    def follow(self, words):
        assert self.links(words), self
        return self._send("GET", self.links(words)[0])

    def reload(self):
        return self._send("GET", "")

    def submit(self, button, file=None, **typed):
        """`True` ticks a box, and a list ticks those of that name that have these values."""
        pressed = next((each for each in self.all("button") if each.words.startswith(button)), None)
        assert pressed, self
        form = self._form_of(pressed)
        controls = [each for each in self._root.children if each["name"]]
        controls = [each for each in controls if self._form_of(each) is form]
        assert typed.keys() <= {each["name"] for each in controls}, self
        data = {}
        for control in controls:
            if control.tag != "button" or control is pressed:
                value = _value(control, typed.get(control["name"]))
                if value is not None:
                    data.setdefault(control["name"], []).append(value)
        assert typed.keys() <= data.keys(), self
        if form["method"] != "post":
            return self._send("GET", form["action"], params=data)
        return self._send("POST", form["action"], data=data, files=file and {"file": file})

    def _form_of(self, control):
        if control["form"]:
            return self.all("form", id=control["form"])[0]
        return next((each for each in control.parents if each.tag == "form"), None)

    def _send(self, method, address, **content):
        url = self.response.url.join(address or "")
        return Page(self._client, self._client.request(method, url, **content))


def _value(control, typed):
    if control["type"] in ("checkbox", "radio"):
        value = control["value"] or "on"
        if typed is None:
            return value if "checked" in control.attributes else None
        is_ticked = typed is True or value in (typed if isinstance(typed, list) else [typed])
        return value if is_ticked else None
    if control.tag == "select":
        options = {
            each.words if each["value"] is None else each["value"]: each.attributes
            for each in control.children
        }
        assert typed is None or typed in options
        chosen = (value for value, attributes in options.items() if "selected" in attributes)
        return next(chosen, next(iter(options))) if typed is None else typed
    if control["type"] == "file":
        return None
    given = control.text if control.tag == "textarea" else control["value"] or ""
    return given if typed is None else typed


class Visitor:
    def __init__(self, inbox):
        self.inbox = inbox
        self.client = httpx.Client(
            base_url=inbox.url, follow_redirects=True, timeout=120, trust_env=False
        )
        self.client.get(inbox.link, follow_redirects=False)

    def open(self, path, **query):
        return Page(self.client, self.client.get(path, params=query or None))

    def close(self):
        self.client.close()
