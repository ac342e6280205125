"""Lint, and the schemas for editors, against the API server's own answer."""

import copy
import json
import random
from pathlib import Path

import jsonschema
import pytest
import yaml

from kubeffect.lint import objects
from kubeffect.lint.schema import validate
from kubeffect.manifests import files
from kubeffect.manifests.json_schemas import kinds
from kubeffect.store.kubernetes.errors import ApiError
from tests.docs.pages import PAGES, ROOT, blocks, read
from tests.lint.repository import policy, run, said, write

LONG = [pytest.mark.slow, pytest.mark.timeout(900)]
ODD = [
    *(None, True, 0, 1, -1, 2.0, 1.5, 404, 1001, 2**31, 2**63, [], {}, [None], ["a"], {"a": "b"}),
    *("", " ", "a", "A", "a b", "a\n", "a\0!", "é", "\xa0", "a..b", "a/b", "*", "{a}", "-a"),
    *("0s", "1s", "1d", "1.5h", "٣s", "/tmp", "/data", "KUBEFFECT_A", "a" * 64, "é" * 254),
]


def seeds():
    texts = [block for page in PAGES for block in blocks(read(page), "yaml")]
    texts += [read(path) for path in sorted(ROOT.glob("examples/**/*.yaml"))]
    found = [each for text in texts for each in yaml.safe_load_all(text) if isinstance(each, dict)]
    found = [each for each in found if each.get("kind") in objects.MODELS and "apiVersion" in each]
    return [each | {"metadata": {"name": "a"}} for each in found]


def places(value, schema):
    """Each container and key, with the fields that the schema has and the value lacks."""
    if isinstance(value, dict):
        extra = schema.get("additionalProperties", {})
        known = schema.get("properties", dict.fromkeys(("a", "A.b/c", "a b"), extra))
        steps = known | {"unheard": {}}
    else:
        steps = dict.fromkeys(range(len(value)), schema.get("items", {}))
    for step, inner in steps.items():
        yield value, step, inner
        member = value.get(step) if isinstance(value, dict) else value[step]
        if isinstance(member, dict | list):
            yield from places(member, inner)


def plausible(schema, chance):
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if schema.get("type") == "object":
        known = schema.get("properties", {"a": schema.get("additionalProperties", {})})
        chosen = [n for n in known if n in schema.get("required", ()) or chance.random() < 0.3]
        return {name: plausible(known[name], chance) for name in chosen}
    if schema.get("type") == "array":
        count = chance.choice(
            [0, 1, 1, 2, schema.get("maxItems", 0), schema.get("maxItems", 0) + 1]
        )
        return [plausible(schema["items"], chance)] * count
    if schema.get("type") == "integer":
        return schema.get(chance.choice(["minimum", "maximum"]), 1) + chance.choice([-1, 0, 1])
    if schema.get("type") == "boolean":
        return chance.random() < 0.5
    longest = "a" * min(schema.get("maxLength", 1), 5000)
    return chance.choice(["a", "5s", "5s", "0s", longest, f"{longest}a"])


def mutant(seed, chance):
    data = copy.deepcopy(seed)
    properties = kinds()[data["kind"]].schema["properties"]
    # The other fields of metadata are the server's to set, or refer to objects that it holds.
    written = {
        n: properties["metadata"]["properties"][n] for n in ("name", "labels", "annotations")
    }
    for _ in range(chance.choice([1, 1, 2])):
        part = chance.choice(["spec"] * 8 + ["metadata"] * 2 + ["status"])
        schema = {"properties": written} if part == "metadata" else properties[part]
        holder, step, inner = chance.choice(list(places(data.setdefault(part, {}), schema)))
        roll = chance.random()
        if roll < 0.15 and (isinstance(holder, list) or step in holder):
            del holder[step]
        else:
            value = chance.choice(ODD) if roll < 0.5 else plausible(inner, chance)
            holder[step] = json.loads(json.dumps(value))
    return data


def refusal(space, data):
    path = space.path(objects.MODELS[data["kind"]].plural)
    try:
        space.admin.request("POST", path, data, {"dryRun": "All", "fieldValidation": "Strict"})
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        return str(error)
    return None


@pytest.mark.parametrize("count", [300, pytest.param(8000, marks=LONG)])
def test_lint_refuses_exactly_what_a_server_side_dry_run_refuses(space, count):
    chance, originals = random.Random(count), seeds()
    disagreements, refused = [], 0
    for data in [*originals, *(mutant(chance.choice(originals), chance) for _ in range(count))]:
        (document,) = files.documents(json.dumps(data).encode(), "mutant")
        ours = list(validate(document.data, kinds()[document.kind]))
        theirs = refusal(space, data)
        refused += bool(theirs)
        if bool(ours) != bool(theirs):
            disagreements.append(f"{ours} | {theirs} | {data}"[:900])

    assert not disagreements, "\n".join(disagreements[:8])
    assert count / 5 < refused < count * 4 / 5


def test_lint_reads_plain_words_as_kubectl_does(space):
    words = ["y", "N", "no", "on", "'y'", "1e3", "1e", "0x1F", "1_000", "2030-01-31", "1:30", "~"]
    write({f"{n}.yaml": policy(f"p{n}") + f"  record: [{word}]\n" for n, word in enumerate(words)})

    applied = space.kubectl("apply", "--dry-run=server", "-f", Path.cwd(), check=False).stdout

    theirs = {word: f"/p{n} " in applied for n, word in enumerate(words)}
    assert {w: run("lint", f"{n}.yaml").exit_code == 0 for n, w in enumerate(words)} == theirs
    assert set(theirs.values()) == {True, False}


def test_values_are_read_as_kubectl_reads_them(space):
    values = [
        *("y", "Off", "1e3", "1e999", "010", "0b11", "1_0.5", "=", "<<", "2030-01-31", "1:30"),
        *("a\t", "a\t# b", "\ta", "a \t b", "'a'\t", "[a,\tb,\n\tc]", "a\t\n    b", "|\n    a\tb"),
        *(
            "{a: http://b/c}",
            "&a {b: 1}",
            "{<<: *a, c: 2}",
            "{'<<': *a}",
            "!!str 1",
            ">\n   \n    a",
        ),
    ]
    text = "apiVersion: v1\nkind: A\nmetadata: {name: a}\nspec:\n"
    text += "".join(f"  v{n}: {value}\n" for n, value in enumerate(values))

    theirs = space.kubectl("label", "--local", "-f", "-", "a=b", "-o", "json", stdin=text).stdout

    assert files.documents(text.encode(), "f")[0].data["spec"] == json.loads(theirs)["spec"]


def test_the_crds_use_no_keyword_that_lint_would_pass_over():
    def keywords(schema):
        yield from (
            f"{k}={v}" if k in ("format", "x-kubernetes-list-type") else k
            for k, v in schema.items()
        )
        inner = (schema[key] for key in ("items", "additionalProperties") if key in schema)
        for each in (*schema.get("properties", {}).values(), *inner):
            yield from keywords(each)

    known = """type description default enum pattern required properties additionalProperties items
        propertyNames minimum maximum minLength maxLength minItems maxItems maxProperties
        format=date-time x-kubernetes-list-type=map x-kubernetes-list-map-keys
        x-kubernetes-validations x-kubernetes-int-or-string x-kubernetes-preserve-unknown-fields"""
    used = {word for name in objects.MODELS for word in keywords(kinds()[name].schema)}
    assert used <= set(known.split())


def test_an_editor_accepts_the_examples_and_marks_a_misspelt_field():
    for seed in seeds():
        schema = json.loads(read(f"schemas/{seed['kind'].lower()}_v1alpha1.json"))
        editor = jsonschema.Draft7Validator(schema)
        editor.validate(seed)
        assert not editor.is_valid(seed | {"spec": seed["spec"] | {"leese": "1m"}})
    editor.check_schema(schema)


def test_an_effect_that_the_server_holds_is_valid_but_does_not_belong_in_git(space):
    space.policy()
    space.ledger().protect("refund", key="refund:1")(lambda: None)()

    exported = space.kubectl("get", "effects,effectpolicies", "-o", "yaml").stdout

    assert said(run("lint", "-", stdin=exported)) == ["warning RecordInManifest"]
