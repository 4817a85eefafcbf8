"""`cutline alt`, as a person runs it."""

import base64
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from layouts import put
from serving import static_server

from cutline.writers.verdicts import Verdict, held_for_review

RED, GREEN = "A red circle.", "A green circle."


@pytest.fixture
def alt(run, model, photos):
    """A red circle is at red.png, and a green one at img/green one.png."""
    shutil.copy("photos/000.png", "red.png")
    put(Path("img/green one.png"), Path("photos/001.png").read_bytes())
    return lambda *arguments: run("alt", *arguments, "--model", model)


def written(alt, name, text, *flags):
    put(Path(name), text.encode())
    ran = alt(name, "--write", *flags)
    return Path(name).read_bytes().decode(), ran


def test_the_diff_is_what_write_does_and_a_second_run_has_nothing_to_do(alt):
    pages = {
        "my page.html": b"\xef\xbb\xbf<p>\r\n<IMG SRC=red.png>\r\n</p>",
        "docs/a.md": b"# A\n\n![](<../img/green one.png>) and ![][r]\n\n[r]: /red.png\n",
    }
    for name, content in pages.items():
        put(Path(name), content)
    ran = alt(".")
    assert (ran.status, ran.err) == (0, "2 pages read; 3 would be given the model's caption\n")
    assert {name: Path(name).read_bytes() for name in pages} == pages
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=ran.out.encode(), check=True)
    patched = [Path(name).read_bytes() for name in pages]
    assert patched == [
        b'\xef\xbb\xbf<p>\r\n<IMG alt="A red circle." SRC=red.png>\r\n</p>',
        b"# A\n\n![A green circle.](<../img/green one.png>) and ![A red circle.][r]\n\n"
        b"[r]: /red.png\n",
    ]
    for name, content in pages.items():
        put(Path(name), content)
    assert alt(".", "--write").out == ""
    assert [Path(name).read_bytes() for name in pages] == patched
    for flags in ([], ["--write"], ["--check"]):
        again = alt(".", *flags)
        assert (again.status, again.out) == (0, "")


def test_check_lists_them_by_line_and_loads_no_model(photos):
    put(Path("a.md"), "text\n\n![](photos/000.png)\n![](https://example.invalid/a.png)\n![a](b)\n")
    program = (
        "import atexit, sys; from cutline.cli import main\n"
        "atexit.register(lambda: print({'onnxruntime', 'huggingface_hub'} & {*sys.modules}))\n"
        "main()"
    )
    hook = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    command = [sys.executable, "-c", program, *re.search("entry: cutline (.*)", hook)[1].split()]
    ran = subprocess.run([*command, "a.md"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()) == (
        1,
        [
            "a.md:3: photos/000.png: no alt text",
            "a.md:4: https://example.invalid/a.png: no alt text",
            "set()",
        ],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.html", '<img src=red.png alt=""><img alt src=red.png><img src=red.png ALT=" ">'),
        ("a.html", "<img src=red.png role=presentation><img src=red.png aria-hidden=true>"),
        ("a.html", '<img src=red.png aria-label=Red><img src=red.png :alt="x"><input src=red.png>'),
        ("a.html", "<!-- <img src=red.png> --><![odd <img src=red.png><p title='<img src=a>'>"),
        ("a.html", "<script>'<img src=red.png>'</script><textarea><img src=red.png></textarea>"),
        ("a.html", "<!-- never closed > <img src=red.png>"),
        ("a.html", "<pre><code><img src=red.png></code></pre> ![](red.png)"),
        ("a.html", "<?php echo '<img src=red.png>'; ?>{# <img src=red.png> #}"),
        ("a.md", "```\n![](red.png)\n```\n\n    ![](red.png)\n\n`![](red.png)` `<img src=a>`"),
        ("a.md", "<!--\n![](red.png)\n-->\n\ntext <!-- ![](red.png) --> \\![](red.png) ![][no]"),
        ("a.md", "> - ~~~\n>   ![](red.png)\n>   ~~~\n\n<code>![](red.png)</code>"),
        ("a.md", '---\nbanner: "<img src=red.png>"\n---\n![mine](red.png)'),
        ("a.md", "{% highlight html %}\n<img src=red.png>\n{% endhighlight %}"),
        ("a.md", "{{< highlight md >}}\n![](red.png)\n{{< /highlight >}}"),
    ],
)
def test_decisions_code_and_comments_are_left_alone(alt, name, text):
    after, ran = written(alt, name, text)
    assert (after, ran.status, ran.err) == (text, 0, "1 page read; no picture lacks alt text\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.html", '<img@ src="img/green%20one.png?v=2&amp;w=3#top">'),
        ("a.html", "<img@ src='img\\green one.png'/>"),
        ("a.html", '<img@ src=red.png data-src="img/green one.png">'),
        ("a.html", '<img@ srcset="gone.png 1x,img/green%20one.png 2x">'),
        ("a.html", "<picture><source srcset=img/green%20one.png><img@></picture>"),
        ("a.html", "<picture><source srcset=red.png><img@ src=img/green%20one.png></picture>"),
        ("a.html", '<base href="/img/index.html"><img@ src="green one.png">'),
        ("a.xhtml", '<title/><a id="x"/><a href="b"><img@ src="img/green one.png"/> More</a>'),
        ("deep/er/a.html", '<img@ src="/../img/green one.png">'),
        ("a.md", "!!! note\n\n    ![@](img/green%20one.png 'A title')"),
        ("a.md", "<center>![@](img/green%20one.png)</center>"),
        ("a.md", '<figure markdown="span">\n    ![@](img/green%20one.png)\n</figure>'),
        ("a.md", "The <code> tag.\n\n![@](img/green%20one.png)"),
        ("a.md", "Text[^1]\n\n[^1]: ![@](img/green%20one.png)"),
        ("a.md", "`{{` ![@](img/green%20one.png) `}}`"),
        ("a.md", "[![@](img/green%20one.png) and text](b.html)"),
    ],
)
def test_each_way_to_name_a_picture_finds_it(alt, name, text):
    after, ran = written(alt, name, text.replace("@", ""))
    assert after == text.replace("img@", f'img alt="{GREEN}"').replace("@", GREEN), ran.err


def test_a_picture_inside_the_page_is_captioned(alt):
    address = f"data:image/png;base64,{base64.b64encode(Path('red.png').read_bytes()).decode()}"
    assert written(alt, "a.md", f"![]({address})")[0] == f"![{RED}]({address})"
    put(Path("b.md"), f"![]({address})")
    assert alt("b.md", "--check").out == "b.md:1: data:image/png…: no alt text\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.html", "<a href=b> <span><img src=red.png></span> </a> text", "whole of a link"),
        ("a.html", '<a href=b><img src=red.png><img src=b alt=""><a href=c>C', "whole of a link"),
        ("a.md", "[![](red.png)](b.html)", "whole of a link"),
        ("a.md", "<a href=b>\n\n![](red.png)\n\n</a>", "whole of a link"),
        ("a.html", "<button><img src=red.png></button>", "whole of a button"),
        ("a.html", "<input type=image src=red.png>", "whole of a button"),
        ("a.md", "![]({{ site.url }}/red.png)", "a template makes its address"),
        ("a.html", "<img src=red.png {{ attributes }}>", "a template makes some"),
        ("a.html", "<img src=a.svg>", "can't read SVG"),
        ("a.md", "![](data:image/svg+xml,%3Csvg/%3E)", "can't read SVG"),
        ("a.html", "<img>", "no address"),
    ],
)
def test_what_no_model_can_say_is_listed_for_a_person(alt, name, text, cause):
    put(Path("a.svg"), "<svg/>")
    after, ran = written(alt, name, text)
    assert (after, ran.status) == (text, 0)
    assert re.fullmatch(f"warning: {name}:.*{cause}.*\n.*1 left for a person\n", ran.err)
    assert alt(name, "--check").status == 1


def test_a_persons_verdict_comes_before_the_models_caption(alt):
    put(Path("img/rule.svg"), "<svg/>")
    with held_for_review(Path.cwd()) as file:
        file.add([
            Verdict("red.png", "a.csv", "corrected", ('the "sun" & [sky]',)),
            Verdict("img/rule.svg", "a.csv", "decorative"),
            Verdict("photos/002.png", "a.csv", "corrected", ("",)),
        ])  # fmt: skip
    unasked = ("--min-confidence", 1)
    after, ran = written(alt, "a.html", "<img src=red.png><img src=img/rule.svg>", *unasked)
    assert after == (
        '<img alt="the &quot;sun&quot; &amp; [sky]" src=red.png><img alt="" src=img/rule.svg>'
    )
    assert "1 given a reviewed one; 1 given an empty one" in ran.err
    after, ran = written(alt, "img/a.md", "![](../red.png) ![](rule.svg)", *unasked)
    assert after == r'![the "sun" &amp; \[sky\]](../red.png) ![](rule.svg)'
    assert alt("img/a.md", "--check").status == 0
    after, ran = written(alt, "b.md", "![](photos/002.png)")
    assert (after, "left without a caption" in ran.err) == ("![](photos/002.png)", True)
    Path(".cutline-review.jsonl").write_text("damaged\n")
    assert alt("b.md").refused(".cutline-review.jsonl:1")


def test_a_remote_picture_is_never_fetched(alt):
    with static_server(Path.cwd()) as server:
        host = server.url.removeprefix("http:")
        text = f'<img src="http:{host}/red.png"><img src="{host}/red.png">'
        assert written(alt, "a.html", text)[1].err.count("never fetched") == 2
        text = f'<base href="{server.url}"><img src="red.png"><img src="/red.png">'
        assert written(alt, "a.html", text)[1].err.count("never fetched") == 2
        assert server.asked == []


def test_min_confidence_withholds_what_caption_withholds(alt, run, model, photos):
    rows = run("caption", "photos", "--model", model, "--format", "csv", "--min-confidence", 0).out
    least = sorted(float(row.split(",")[3]) for row in rows.splitlines()[1:])[-1]
    kept = run("caption", "photos", "--model", model, "--min-confidence", least, "--sentences").out
    sure = dict(line.split("\t") for line in kept.splitlines())
    assert 0 < len(sure) < len(photos)
    text = "".join(f"![]({path})\n" for path in photos)
    after, ran = written(alt, "a.md", text, "--min-confidence", least)
    assert after == "".join(f"![{sure.get(path, '')}]({path})\n" for path in photos)
    assert ran.err.count('the model is unsure: "a ') == len(photos) - len(sure)


def test_the_root_is_given_or_found_but_never_guessed(alt):
    put(Path("site/red.png"), Path("photos/001.png").read_bytes())
    page, text = "site/blog/a.md", "![](/red.png)"
    after, ran = written(alt, page, text)
    assert (after, ran.status) == (text, 1)
    assert "could be site/red.png or red.png; name the site's root with --root" in ran.err
    assert GREEN in alt("site").out
    assert RED in alt("site", "--root", ".").out
    assert "no such file as img/red.png" in alt(page, "--root", "img").err


def test_a_bad_picture_or_path_is_named_and_the_rest_are_done(alt):
    put(Path("bad.png"), "no picture")
    put(Path("node_modules/theirs.md"), "![](../red.png)")
    after, ran = written(alt, "a.md", "![](gone.png)\n![](bad.png)\n![](red.png)", ".", "none.md")
    assert (after, ran.status) == (f"![](gone.png)\n![](bad.png)\n![{RED}](red.png)", 1)
    assert ran.err.splitlines() == [
        "error: none.md: no such file or folder",
        "error: a.md:1: gone.png: no such file as gone.png",
        "error: a.md:2: bad.png: not a picture in a format that cutline reads, or a damaged one",
        "1 page read; 1 given the model's caption; 3 failed",
    ]
    assert alt("photos").refused("found no pages")
    assert alt("red.png").refused("red.png", ".html")
    assert alt("a.md", "--check", "--write").refused("--check")
    assert alt("a.md", "--root", "none").refused("--root none")
    assert alt("a.md", "--min-confidence", 2).refused("from 0 to 1")


def test_a_linked_page_stays_a_link_and_keeps_its_mode(alt):
    put(Path("real.md"), "![](red.png)")
    os.chmod("real.md", 0o640)
    os.symlink("real.md", "link.md")
    os.link("real.md", "twin.txt")
    assert alt("*.md", "--write").status == 0
    assert (os.readlink("link.md"), os.stat("real.md").st_mode & 0o777) == ("real.md", 0o640)
    assert Path("real.md").read_text() == Path("twin.txt").read_text() == f"![{RED}](red.png)"


def test_a_page_that_changes_while_the_model_works_is_left_alone(alt, monkeypatch):
    from cutline.inference.captioner import Captioner

    def meanwhile(self, sources, results=Captioner._results):
        Path("a.md").write_text("My new text")
        return results(self, sources)

    monkeypatch.setattr(Captioner, "_results", meanwhile)
    after, ran = written(alt, "a.md", "![](red.png)")
    assert (after, ran.status) == ("My new text", 1)
    assert "a.md: changed since it was read" in ran.err
