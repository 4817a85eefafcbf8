"""The commands, flags, routes, recipes and Python names that programs may rely on.

public.txt only grows: a line or a word that leaves it breaks someone's program.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import httpx
import typer
from serving import cutline_server

import cutline
import cutline.extending
from cutline.cli import app
from cutline.recipe import Recipe, built_in_recipes, load_recipe
from cutline.study.design import digest_of


def commands():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        words = []
        for it in command.params:
            if it.param_type_name == "argument":
                words.append(f"{len(words) + 1}:{it.name}" + "?" * (not it.required))
            for flag in (*it.opts, *it.secondary_opts) if it.param_type_name == "option" else ():
                words.append(flag + "!" * it.required)
                shown = it.get_help_record(typer.Context(command))[0]
                if choices := re.search(r"[\[<]([\w.]+(\|[\w.]+)+)", shown):
                    words += [f"{flag}={choice}" for choice in choices[1].split("|")]
        yield f"cutline {name}".strip(), words


def arguments(function):
    """With its place if it can be given by place, and a ? if it can be left out."""
    own = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    return [
        f"{at}:" * (it.kind != it.KEYWORD_ONLY) + it.name + "?" * (it.default is not it.empty)
        for at, it in enumerate(own, start=1)
    ]


def python_names():
    for module in (cutline, cutline.extending):
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(thing):
                yield title, arguments(thing) if callable(thing) else []
                continue
            ours = [it for it in thing.__mro__ if it.__module__.startswith("cutline")]
            members = {key for it in ours for key in vars(it) if not key.startswith("_")}
            if dataclasses.is_dataclass(thing):
                members |= {it.name for it in dataclasses.fields(thing)}
            yield title, sorted(f".{it}" for it in members)
            for member in sorted(members):
                if inspect.isroutine(method := getattr(thing, member, None)):
                    yield f"{title}.{member}", arguments(method)


def recipes():
    """A study finds its results by their settings, so a recipe that changes would orphan them."""
    for name in built_in_recipes():
        yield f"recipe {name}", [digest_of(load_recipe(name).model_dump(exclude_defaults=True))]
    for section, keys in Recipe().model_dump(exclude={"format"}).items():
        yield f"[{section}]", [f"{key}={value}" for key, value in keys.items()]


def routes(model):
    with cutline_server(model) as server:
        described = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()
    for path, methods in described["paths"].items():
        for method, it in methods.items():
            asked = [f"?{parameter['name']}" for parameter in it.get("parameters", ())]
            bodies = it.get("requestBody", {}).get("content", ())
            yield f"{method.upper()} {path}", [*asked, *bodies, *it["responses"]]
    for name, schema in described["components"]["schemas"].items():
        yield f"reply {name.partition('-')[0]}", list(schema["properties"])


def test_nothing_public_has_gone_and_nothing_is_public_by_accident(model):
    def facts(entries):
        return {f"{title}: {word}" for title, words in entries for word in ("", *words)}

    lines = Path(__file__).with_name("public.txt").read_text().splitlines()
    pinned = facts((title, words.split()) for title, words in (it.split(" |") for it in lines))
    now = facts([*commands(), *python_names(), *recipes(), *routes(model)])
    # An argument that may now be left out can still be given.
    kept = now | {fact.removesuffix("?") for fact in now}
    assert not pinned - kept, "these were released, and must keep working"
    assert not now - pinned, "add these to public.txt if they are to be kept for ever"
