"""Runs the commands of the adoption guide as they stand, each under the role that it names."""

import json

from tests.docs.pages import blocks, read

PAGE = "docs/guides/adopt.md"
RESUME_PAGE = "docs/guides/resume.md"
OLD, NEW = "examples.shop.unprotected", "examples.shop.protected"


class Guide:
    def __init__(self, shop, kubeconfig_for):
        self._shop = shop
        self._kubeconfig_for = kubeconfig_for
        self.not_run = set(blocks(read(PAGE), "sh"))

    def observe(self):
        return self._follow("kubectl apply")

    def read_counts(self):
        return self._follow("kubeffect stats", "viewer")

    def seed(self):
        return self._follow("seed -f done.jsonl", "restorer")

    def seed_unrecorded(self):
        return self._follow("seed -f unrecorded.jsonl", "restorer")

    def resolve(self, key):
        return self._follow("kubeffect resolve", "resolver", key)

    def enforce(self):
        return self._follow('"Enforce"')

    def observe_again(self):
        return self._follow('"Observe"')

    def stats(self, action):
        rows = json.loads(self.run("kubeffect stats -o json", "viewer"))
        return next(row for row in rows if row["action"] == action)

    def run(self, script, role=None):
        done = self._shop.run(script, KUBECONFIG=str(self._kubeconfig_for(role)))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _follow(self, words, role=None, key=""):
        (block,) = (block for block in blocks(read(PAGE), "sh") if words in block)
        self.not_run.discard(block)
        return self.run(block.replace("receipt:7", key), role)
