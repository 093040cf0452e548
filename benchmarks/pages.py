"""Forms, charts and screenshots that share a layout, and copies of any image. All are seeded."""

import io
import random
from collections.abc import Callable
from functools import cache

from PIL import Image, ImageDraw, ImageFont

_WORDS = "amount branch client delivery estimate freight goods handling invoice journal ledger memo net order"
WORDS = _WORDS.split()
font = cache(ImageFont.load_default)


def form(number: int, fields: int = 8) -> Image.Image:
    """Draw a form with so many `fields` of its own. The last is a sum, in which neighbours differ by a digit."""
    page = Image.new("RGB", (850, 1100), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((50, 40, 800, 110), "#23406e")
    draw.text((70, 55), "PURCHASE ORDER", "white", font(32))
    for row in range(12):
        chance, top = random.Random(f"{row} {number if row >= 12 - fields else ''}"), 160 + 70 * row
        draw.text((60, top + 8), f"{WORDS[row].title()}:", "black", font(18))
        draw.rectangle((240, top, 790, top + 38), outline="grey")
        words = f"{10_000 + number:,} EUR" if row == 11 else " ".join(chance.choices(WORDS, k=3))
        draw.text((252, top + 9), words, "black", font(16))
    return page


def chart(number: int) -> Image.Image:
    """Draw a chart. All have the same bars, and differ in the title and labels."""
    page, chance = Image.new("RGB", (640, 480), "white"), random.Random(number)
    draw = ImageDraw.Draw(page)
    draw.text((200, 15), f"{chance.choice(WORDS).title()} in {1900 + number}", "black", font(18))
    draw.line((60, 50, 60, 420, 610, 420), "black")
    for bar, height in enumerate((120, 300, 210, 340, 90)):
        draw.rectangle((90 + 105 * bar, 420 - height, 160 + 105 * bar, 419), "#1f77b4")
        draw.text((95 + 105 * bar, 430), chance.choice(WORDS), "black", font(13))
    return page


def screenshot(number: int) -> Image.Image:
    """Draw a dark window. All are the same but for one line of small text."""
    page, chance = Image.new("RGB", (1280, 720), "#1e1f24"), random.Random(number)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 1280, 44), "#33363f")
    draw.rectangle((0, 44, 220, 720), "#282a31")
    for row, word in enumerate(WORDS):
        draw.text((24, 70 + 34 * row), word.title(), "#c8ccd4", font(15))
        draw.text((260, 70 + 34 * row), " ".join(WORDS[row:] + WORDS[:row]), "#9aa0ab", font(14))
    draw.rounded_rectangle((1100, 650, 1240, 690), 6, "#3b82f6")
    draw.text((260, 660), f"Ticket {number}: {chance.choice(WORDS)}", "#e6e6e6", font(14))
    return page


def emblem(number: int) -> Image.Image:
    """Draw flat, symmetric shapes, which leave a perceptual hash little to go by."""
    page, chance = Image.new("RGB", (400, 300), "white"), random.Random(number)
    draw = ImageDraw.Draw(page)
    for radius in sorted(chance.sample(range(20, 140, 8), 3), reverse=True):
        shape = chance.choice([draw.ellipse, draw.rectangle])
        shape((200 - radius, 150 - radius, 199 + radius, 149 + radius), tuple(chance.randbytes(3)))
    return page


PAGES: dict[str, Callable[[int], Image.Image]] = {
    "forms": form,
    "forms that differ in one number": lambda number: form(number, 1),
    "charts": chart,
    "screenshots": screenshot,
    "emblems": emblem,
}


def saved(image: Image.Image, form: str, **options: object) -> bytes:
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def scaled(image: Image.Image, scale: float, how: Image.Resampling) -> Image.Image:
    return image.resize((round(image.width * scale), round(image.height * scale)), how)


def sampled(image: Image.Image, scale: float) -> Image.Image:
    """Resize with each pixel taken from the four nearest alone, as OpenCV does by default."""
    size = round(image.width * scale), round(image.height * scale)
    return image.transform(size, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR)


COPIES: dict[str, Callable[[Image.Image], bytes]] = {
    "JPEG 90": lambda image: saved(image, "JPEG", quality=90),
    "JPEG 60": lambda image: saved(image, "JPEG", quality=60),
    "JPEG 30": lambda image: saved(image, "JPEG", quality=30),
    "WebP 75": lambda image: saved(image, "WEBP", quality=75),
    "3/4, bicubic, JPEG 75": lambda image: saved(scaled(image, 0.75, Image.Resampling.BICUBIC), "JPEG", quality=75),
    "1/2, Lanczos, PNG": lambda image: saved(scaled(image, 0.5, Image.Resampling.LANCZOS), "PNG", compress_level=1),
    "1/2, bilinear, JPEG 70": lambda image: saved(scaled(image, 0.5, Image.Resampling.BILINEAR), "JPEG", quality=70),
    "3/2, bilinear, JPEG 85": lambda image: saved(scaled(image, 1.5, Image.Resampling.BILINEAR), "JPEG", quality=85),
    "336x336, JPEG 85": lambda image: saved(image.resize((336, 336)), "JPEG", quality=85),
    "3/5, nearest, PNG": lambda image: saved(scaled(image, 0.6, Image.Resampling.NEAREST), "PNG", compress_level=1),
    "2/5, as OpenCV, JPEG 95": lambda image: saved(sampled(image, 0.4), "JPEG", quality=95),
}
