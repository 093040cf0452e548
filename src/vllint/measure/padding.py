"""Where a stored row's content lies within its padding."""

from vllint.dialects.sample import StoredSample
from vllint.dialects.token_columns import column


def content_range(sample: StoredSample, padding_id: int | None) -> tuple[int, int]:
    ids, width = sample.tokens, len(sample.tokens)
    if isinstance(ids, str):
        return 0, width
    mask = column(sample, "attention_mask")
    if mask is not None:
        if mask.item(0) and mask.item(-1):
            return 0, width
        kept = mask.nonzero()[0]
    elif padding_id in (ids.item(0), ids.item(-1)):
        labels = column(sample, "labels")
        content = ids != padding_id
        # The padding token also ends documents: then it stands alone, or is trained on.
        if labels is not None:
            content |= labels >= 0
        elif width > 2:
            content[0] |= content[1]
            content[-1] |= content[-2]
        kept = content.nonzero()[0]
    else:
        return 0, width
    return (kept.item(0), kept.item(-1) + 1) if len(kept) else (0, width)
