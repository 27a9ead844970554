"""The page report.html, which is one file that opens offline and has no script."""

import base64
import io
from html import escape

import polars as pl
from rich.console import Console

from mcrun.reports import blocks, facts, places
from mcrun.reports.text import frame
from mcrun.results.result import Result

MOST_ROWS = 200
ROOM = blocks.Room(policies=MOST_ROWS, combinations=MOST_ROWS)
MOST_CONFIG_CHARACTERS = 20_000
FRAME_STYLE = "display: inline-block; vertical-align: top; margin: .3em"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem }
figure { margin: 2rem 0 } img { max-width: 100% } figcaption, footer { color: #555 }
.table { overflow-x: auto; margin: 1rem 0 } table { border-collapse: collapse; white-space: nowrap }
th, td { padding: .15rem 1rem .15rem 0; text-align: left; font-variant-numeric: tabular-nums }
thead th { border-bottom: 1px solid #999 }
pre { background: #f4f4f4; padding: .8rem; overflow-x: auto }
.warnings { border-left: 4px solid #E69F00; background: #fdf6e7; padding: .6rem 1rem .6rem 2rem }
"""


def findings(result: Result, pictures: list[tuple[str, bytes]], heading: str = "h1") -> str:
    """Returns the HTML of what a result says. `pictures` are captions with their PNG or GIF."""
    summary, title = result.summary, escape(facts.headline(result.summary))
    parts = [f"<{heading}>{title}{'' if summary['complete'] else ' (incomplete)'}</{heading}>"]
    for block in blocks.blocks_of(result, ROOM):
        parts.append(_html_of(block, result, has_pictures=bool(pictures)))
    failures = [f"{f['combination']} failed: {f['error']}" for f in summary.get("failed", ())]
    if warnings := [*failures, *summary["warnings"]]:
        items = "".join(f"<li>{escape(warning)}</li>" for warning in warnings[:MOST_ROWS])
        parts.append(f'<p><strong>Warnings</strong></p><ul class="warnings">{items}</ul>')
    parts += [f"<p>{escape(note)}</p>" for note in summary.get("notes", [])[:MOST_ROWS]]
    for caption, png in pictures:
        kind = "gif" if png.startswith(b"GIF") else "png"
        source = f"data:image/{kind};base64,{base64.b64encode(png).decode()}"
        parts.append(
            f'<figure><img src="{source}" alt="{escape(caption)}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )
    return "\n".join(parts)


def _html_of(block: blocks.Block, result: Result, has_pictures: bool) -> str:
    match block:
        case blocks.KeyFigures(figures):
            rows = [f"<tr><th>{escape(n)}</th><td>{escape(text)}</td></tr>" for n, text in figures]
            return f'<div class="table"><table>{"".join(rows)}</table></div>'
        case blocks.Verdicts(sentences):
            return "\n".join(
                f"<p><strong>{escape(verdict)}</strong> {escape(why)}</p>"
                for verdict, why in sentences
            )
        case blocks.Table(table, _, note):
            return _table(table) + (f"<p>{escape(note)}</p>" if note else "")
        case blocks.Steps() if not has_pictures:  # otherwise an animation shows them
            return _steps(result)
    return ""


def page(result: Result, pictures: list[tuple[str, bytes]]) -> str:
    """Returns the whole page: the findings, and then the settings that give them again."""
    summary, title = result.summary, escape(facts.headline(result.summary))
    config = result.config
    parts = [findings(result, pictures)]
    flag = "--config " if summary["command"] == "evaluate" else ""
    cut = "\n# ... and more" if len(config) > MOST_CONFIG_CHARACTERS else ""
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    parts += [
        "<h2>Settings</h2>",
        "<p>They are in <code>config.yaml</code>. In its folder, this reruns them:</p>",
        f"<pre>mcrun {escape(summary['command'])} {flag}config.yaml --out . --plot</pre>",
        f"<pre>{escape(config[:MOST_CONFIG_CHARACTERS])}{cut}</pre>",
        f"<footer>{escape(versions)}</footer>",
    ]
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
{body}
</html>
"""


def _steps(result: Result) -> str:
    """Returns the HTML of the steps of `play`, as the simulator writes them or else as a table."""
    steps = result["episodes"].drop("truncated", "counted")
    if "frames" not in result or not result["frames"]["text"].count():
        return _table(steps)
    frames = result["frames"].drop_nulls("text").head(MOST_ROWS)
    frames = frames.join(
        steps.select("episode", "step", "action", "reward"),
        ["episode", "step"],
        "left",
        maintain_order="left",
    )
    console = Console(record=True, file=io.StringIO(), width=1000)
    parts = []
    for episode, step, text, action, reward in frames[
        "episode", "step", "text", "action", "reward"
    ].rows():
        name = places.action_name(result.layout, action)
        then = "end" if action is None else f"{name} pays {facts.short(reward)}"
        console.print(frame(text, f"{episode}.{step}: {then}"))
        inside = console.export_html(inline_styles=True, code_format="{code}")
        parts.append(f'<pre style="{FRAME_STYLE}">{inside}</pre>')
    return f"<div>{''.join(parts)}</div>"


def _table(frame: pl.DataFrame) -> str:
    header, rows = facts.readable(frame.head(MOST_ROWS))
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{escape(c)}</td>' for c in row)}</tr>" for row in rows)
    return f'<div class="table"><table><thead><tr>{head}</tr></thead>{body}</table></div>'
