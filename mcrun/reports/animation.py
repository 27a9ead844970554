"""The episodes of `play` as a GIF: the simulator's own images, or a dot that moves on the map."""

import base64
import io

from PIL import Image, ImageDraw, ImageFont

from mcrun.reports import places
from mcrun.results.result import Result

MOST_FRAMES = 600
WIDTH = 480
COLOURS = {"#": "#555555", ".": "#ffffff", "S": "#ffffff"}


def animation(result: Result) -> tuple[str, bytes] | None:
    """Returns a caption and a GIF of the episodes, or None if there is no map and no image."""
    if "map" in result.layout:
        frames = _on_map(result)
        milliseconds = 250
        whole = result["episodes"].height <= MOST_FRAMES
    elif "frames" in result and result["frames"]["image"].count():
        images = result["frames"]["image"].drop_nulls()
        frames = [
            Image.open(io.BytesIO(base64.b64decode(image)), formats=["png"]).convert("RGB")
            for image in images
        ]
        milliseconds = 60 if len(frames) > 100 else 250
        whole = len(images) == result["frames"].height
    else:
        return None
    content = io.BytesIO()
    frames[0].save(
        content,
        "gif",
        save_all=True,
        append_images=frames[1:],
        duration=milliseconds,
        loop=0,
    )
    caption = "The episodes, step by step."
    if not whole:
        caption += " Only the first steps are shown."
    return caption, content.getvalue()


def _on_map(result: Result) -> list[Image.Image]:
    """Returns an image for each step, with a dot where the agent is."""
    rows = result.layout["map"]
    size = max(min(WIDTH // max(len(rows), len(rows[0])), 60), 1)
    ground = Image.new("RGB", (max(size * len(rows[0]), 200), size * len(rows) + 22), "white")
    pen, font = ImageDraw.Draw(ground), ImageFont.load_default(max(size // 2, 1))
    for y, row in enumerate(rows):
        for x, symbol in enumerate(row):
            pen.rectangle(
                (x * size, y * size, (x + 1) * size, (y + 1) * size),
                COLOURS.get(symbol, "#dddddd"),
                "#bbbbbb",
            )
            if symbol not in ".#":
                pen.text(((x + 0.5) * size, (y + 0.5) * size), symbol, "black", font, "mm")
    frames = []
    steps = places.placed(result["episodes"], result.layout, result).head(MOST_FRAMES)
    for episode, step, x, y in steps["episode", "step", "#x", "#y"].rows():
        frames.append(ground.copy())
        pen = ImageDraw.Draw(frames[-1])
        pen.ellipse([(corner + part) * size for part in (0.2, 0.8) for corner in (x, y)], "#0072B2")
        pen.text(
            (2, size * len(rows) + 4),
            f"episode {episode}, step {step}",
            "black",
            ImageFont.load_default(13),
        )
    return frames or [ground]
