from functools import lru_cache

from vllint.dialects.sample import dotted
from vllint.findings import DraftFinding
from vllint.measure.row import ChatRow
from vllint.rules.base import Example, Results, Rule
from vllint.rules.examples import chat_row
from vllint.wording import quoted

_ROLES = ("system", "user", "assistant", "tool")


def check(row: ChatRow) -> Results:
    if (found := _first_fault(row.sample.roles, row.sample.prompt_only)) is None:
        return ()
    message, index = found
    field = str(row.sample.turns[-1].at[0]) if index is None else dotted(row.sample.turns[index].at)
    return [DraftFinding(message, field, warning=index is not None)]


@lru_cache(maxsize=256)
def _first_fault(roles: tuple[str, ...], prompt_only: bool) -> tuple[str, int | None] | None:
    """With the index of its turn, unless it is the whole conversation's."""
    if "assistant" not in roles and not prompt_only:
        found = ", ".join(quoted(role, 40) for role in list(dict.fromkeys(roles))[:6])
        return f"no turn is the assistant's, so nothing is trained on; the roles are {found}", None
    for index, role in enumerate(roles):
        if oddity := _oddity(role, roles[index - 1] if index else None):
            return oddity, index
    if roles[-1] != "assistant" and not prompt_only:
        return f"the last turn is a {roles[-1]} turn, which nothing is learned from", -1
    return None


def _oddity(role: str, previous: str | None) -> str | None:
    if role not in _ROLES:
        return f"the role {quoted(role, 40)} is unknown; a template may drop the turn"
    if role == "system" and previous is not None:
        return "a system turn comes after the first; a template may drop it"
    if role == "assistant" and previous in (None, "system"):
        return "the assistant answers before any question"
    if role == previous != "tool":
        return f"two {role} turns follow each other"
    return None


RULE = Rule(
    name="turn-order",
    severity="error",
    summary="The turns are not a conversation that can be trained on",
    doc="""
    With no assistant turn nothing is labelled and the loss is NaN: an error. Unknown roles, repeated
    roles, a late system turn and an unanswered last turn still train, and are warnings. LLaMA-Factory drops
    a row whose turns do not alternate, which is a warning; a role that TRL or ms-swift raises on is an error.
    """,
    remedy="Alternate user and assistant turns, and end on the assistant's.",
    failing=Example(chat_row(messages=chat_row()["messages"][:1])),
    passing=Example(chat_row()),
    chat=check,
)
