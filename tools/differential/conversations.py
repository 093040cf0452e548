"""Seeded conversations in no dialect yet. Each trainer's generator writes them as its users would."""

import random
from dataclasses import dataclass

from differential import media
from differential.project import Meant, Project

_QUESTIONS = ("What is shown here?", "Describe it in a few words.", "How many are there?", "这是什么？", "Is it red?")  # noqa: RUF001
_ANSWERS = ("A cat on a mat.", "There are two of them.", "一只猫。", "Yes, and it is round.\nNothing else is there.")


@dataclass
class Conversation:
    """The text and media of one row, and what its author meant to be trained."""

    exchanges: list[list[str]]  # each a question and its answer. The first question starts with the markers
    images: list[str]  # paths, as the row holds them
    videos: list[str]
    meant: Meant


def word(project: Project, kind: str) -> str:
    """Return a word such as zq12z that is nowhere else in the project. server.py finds these in batches."""
    project.notes["words"] = number = project.notes.get("words", 0) + 1
    return f"z{kind}{number}z"


def conversation(
    rng: random.Random, project: Project, root: str = "", images: int = 1, videos: int = 0, exchanges: int = 1
) -> Conversation:
    """Make a conversation, and add its meaning and its media files (under `root`) to the project."""
    image_paths = [f"images/{media.image_name(rng)}" for _ in range(images)]
    video_paths = [f"videos/{rng.choice(media.SIZES[:2])}.mp4" for _ in range(videos)]
    project.media += [f"{root}/{path}".lstrip("/") for path in (*image_paths, *video_paths)]
    meant, pairs = Meant([], [], images + videos), []
    for _ in range(exchanges):
        meant.words.append(word(project, "q"))
        meant.answers.append(word(project, "a"))
        pairs.append([f"{rng.choice(_QUESTIONS)} {meant.words[-1]}", f"{meant.answers[-1]} {rng.choice(_ANSWERS)}"])
    pairs[0][0] = "<image>" * images + "<video>" * videos + pairs[0][0]
    project.rows.append(meant)
    return Conversation(pairs, image_paths, video_paths, meant)


def spoil_media(rng: random.Random, project: Project, conversation: Conversation, root: str = "") -> str:
    """Swap one of the conversation's images for a missing or unusual file, and return the slip's name."""
    flaw = rng.choice((*media.FLAWS, "missing"))
    path = conversation.images[rng.randrange(len(conversation.images))] = f"images/{media.image_name(rng, flaw)}"
    if flaw != "missing":
        project.media.append(f"{root}/{path}".lstrip("/"))
    return f"{flaw} image"
