"""Trainer `hf`: the plain processor, given typed parts and media paths, with no data loader before it."""

from vllint.trainers.base import Trainer


class PlainProcessor(Trainer):
    name = adapter = "hf"
    title = "the plain processor"
    compared = ("5.27.1", "5.19.0", "5.6.0", "4.57.6")
    is_plain = True

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        if self.settings.media_root is not None:
            return (self.settings.media_root,)
        return (dataset_folder, "") if dataset_folder else ("",)


TRAINER = PlainProcessor
