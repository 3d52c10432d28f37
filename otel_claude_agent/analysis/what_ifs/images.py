"""What if images that are a large share of the input had half their width and height?"""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.analysis.what_ifs.fixed_bill import FixedBill
from otel_claude_agent.analysis.what_ifs.resizing import Prompts
from otel_claude_agent.analysis.what_ifs.what_if import Kind, WhatIf
from otel_claude_agent.core.wording import percent

LARGE_SHARE = 0.25
"""Of the input tokens. Below it, the images are not what the app mostly sends."""
SMALL_IMAGE_TOKENS = 400
"""About 550 pixels square. Half of that is too small to read."""
FEWEST_IMAGES = 3
"""An image counts each time that it is sent. One or two do not show what the app usually sends."""

_AREA_LEFT = 0.25
_PIXELS_PER_TOKEN = 750
_CHECK = "Small print and fine detail may be lost."


def images(bill: FixedBill, prompts: Prompts) -> Iterator[WhatIf]:
    """An image's tokens grow with its area, so they tell its size without a look at it."""
    if not bill.may_save_enough("image", "tool_result") or not prompts.has_images:
        return
    sends = prompts.sends
    found = [block for block in sends if block.kind == "image" or block in prompts.screenshots]
    large = [block for block in found if block.tokens > SMALL_IMAGE_TOKENS]
    all_tokens = sum(block.tokens * times for block, times in sends.items())
    share = sum(block.tokens * sends[block] for block in large) / all_tokens
    if share < LARGE_SHARE or sum(sends[block] for block in large) < FEWEST_IMAGES:
        return
    # The API shrinks a very large image itself, so it is the size that was billed that has to be halved.
    pixels = round(max(block.tokens for block in large) * _PIXELS_PER_TOKEN * _AREA_LEFT, -3)
    yield WhatIf(
        Kind.IMAGES,
        f"Halve the width and height of the images, which are {percent(share)} of the input.",
        f"image = PIL.ImageOps.scale(image, min(0.5, ({pixels:_.0f} / math.prod(image.size)) ** 0.5))",
        _CHECK,
        prompts.saving_if_resized({block: block.tokens * _AREA_LEFT for block in large}),
    )
