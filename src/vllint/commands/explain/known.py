"""Errors that carry no token counts: what each means, and the rules that find its rows. The first that fits wins."""

from typing import NamedTuple


class Known(NamedTuple):
    """A training error that vllint recognises by its text alone."""

    name: str
    wordings: tuple[str, ...]  # regular expressions, any of which identifies it
    summary: str
    advice: str
    rules: tuple[str, ...]
    elsewhere: str = ""  # what else raises it, if the wording does not show that the data is at fault


_ROWS = ("trainer-crash", "invalid-row", "invalid-config", "marker-count", "turn-order", "unread-data")
_ANY_CODE = "Any other code can raise this too. If the traceback does not pass through the data loader, look there."

KNOWN = (
    Known(
        "no-labels",
        (r"All labels in your dataset are -100",),
        "No token of any row is trained on.",
        "The length limit cuts the answers off, or the response marker is not the one that the chat template writes.",
        ("truncated-answer", "no-labels", "unread-data", "turn-order", "template-mismatch", "lost-rows"),
    ),
    Known(
        "bare-path",
        (r"image must be dict or PIL\.Image, unsupported image type: <class 'str'>",),
        "verl before 0.9 was given an image as a bare path.",
        'Write each as {"image": PATH}, or use verl 0.9. With the length filter on, such rows are dropped.',
        ("trainer-crash", "dropped-row"),
    ),
    Known(
        "video-end",
        (r"Unable to handle EOF",),
        "decord can't reach a video's last frames.",
        "Encode the clip again, or have torchcodec read it. Raising DECORD_EOF_RETRY_MAX helps if it is whole.",
        ("unreadable-media", "trainer-crash"),
    ),
    Known(
        "video-reader",
        (r"cannot find video stream with wanted index|Failed to measure duration/frame-count",),
        "decord can't read a video: it knows no AV1, and needs a header that states the length.",
        "Encode the clip again as H.264 in an mp4, or have torchcodec read it.",
        ("trainer-crash", "unreadable-media"),
    ),
    Known(
        "late-media",
        (r"cast array of type (?:large_)?list<item: (?:string|struct|list).{0,80}? to null",),
        "A column was empty in the first rows, and holds lists later.",
        "`datasets` types a column by its first rows. Put a row with media first, or shuffle.",
        ("trainer-crash", "mixed-schema"),
    ),
    Known(
        "unjoinable",
        (r"features can't be aligned",),
        "Two datasets hold one column in different types, and can't be joined.",
        "Store the column in one way in all of them: media as paths everywhere, or embedded everywhere.",
        ("mixed-schema", "trainer-crash"),
    ),
    Known(
        "arrow-size",
        (r"offset overflow while concatenating|Nested data conversions not implemented|cannot contain more than 2147",),
        "One batch of a column is larger than Arrow's 2 GB.",
        "No row is at fault. Lower `writer_batch_size` or `preprocessing_batch_size`, or write smaller row groups.",
        (),
    ),
    Known(
        "repeated-key",
        (r"was specified twice",),
        "A row has one key twice.",
        "Keep one of the two.",
        ("file-encoding",),
    ),
    Known(
        "mixed-types",
        (
            r"Column\(\S*\) changed from|Couldn't cast|CastError|must have the same columns",
            r"cannot mix (?:list|struct)|Conversion failed for column|Failed to convert pandas DataFrame",
            r"Could not convert .{0,200}? with type|Expected bytes, got a|Failed to parse string",
            r"was truncated converting|ArrowTypeError|Unsupported cast",
        ),
        "A column's type or keys differ between rows or files, so `datasets` can't make one table of them.",
        "Give each column one type in every row, and start the dataset with a row that has every key.",
        ("mixed-schema", "file-encoding", "invalid-row"),
    ),
    Known(
        "broken-json",
        (
            r"JSON parse error|JSONDecodeError|JSON document stream|Expected object or value|Trailing data",
            r"Unmatched '|when decoding '|UnicodeDecodeError|surrogates not allowed|Error tokenizing data",
            r"Unexpected character|DatasetGenerationError|error occurred while generating the dataset",
        ),
        "`datasets` could not parse a file.",
        "Look for a row that is cut or malformed, another encoding than UTF-8, or a key whose type changes.",
        ("invalid-row", "file-encoding", "mixed-schema"),
    ),
    Known(
        "png-text",
        (r"Decompressed data too large|Too much memory used in text chunks",),
        "A PNG holds more compressed text than Pillow unpacks.",
        "Save the image without its metadata.",
        ("trainer-crash", "unreadable-media"),
    ),
    Known(
        "damaged-media",
        (
            r"broken (?:data stream|PNG file)|Truncated File Read|unrecognized data stream|Invalid data found when",
            r"no more frames left to decode|Could not open input file|Error reading .{0,200}?\.mp4|libpng",
            r"Corrupt JPEG|Unsupported image file|buffer length \(0\)|Unsupported number of image dimensions",
            r"could not create decoder|could not find codec|KeyError: 'video_fps'|nframes should in interval",
            r"Image is incomplete or truncated|unrecognized image format|Failed to decode the \w+ bitstream",
        ),
        "A media file can't be decoded.",
        "Fetch or encode it again. Damage in the middle of a file shows only under --decode.",
        ("unreadable-media", "trainer-crash", "media-geometry"),
    ),
    Known(
        "dataset-not-found",
        (
            r"Undefined dataset|Cannot open \S*dataset_info|File \S+ not found|Unable to find '|Couldn't reach '",
            r"Allowed file types|File types should be identical|Unsupported file format|Parquet magic bytes",
            r"Unknown split|Dataset converter \S+ not found|DatasetNotFound",
            r"FileNotFoundError: \S+\.(?:parquet|jsonl?|arrow|gz)\b|local path does not exist",
            r"Couldn't find (?:any data file|a dataset)|No \(supported\) data files",
        ),
        "The trainer can't find or open a dataset that its config names.",
        "Check the dataset's name, path, suffix and split. Give --train-config to have them checked.",
        ("invalid-config",),
    ),
    Known(
        "no-rows",
        (
            r"Cannot find (?:valid|sufficient) samples|Failed to retrieve the dataset|dataloader is empty",
            r"num_samples=0|nothing to train on|no training set|raised StopIteration|train set will be empty",
            r"test_size=\S+ should|n_try_fetch|ZeroDivisionError: integer|corresponds to no data",
        ),
        "The trainer has no row left to train on.",
        "Rows in another form than the config says, or past the length limit, are dropped without an error, and "
        "so is a last batch that is not full.",
        ("no-rows", "dropped-row", *_ROWS, "missing-media", "unreadable-media"),
    ),
    Known(
        "too-long",
        (
            r"is larger than (?:the )?(?:self\.)?max_|MaxLengthError|exceeding rollout",
            r"longer than the (?:specified )?max",
        ),
        "A row is longer than the limit, and this trainer does not cut it.",
        "Raise the length limit, lower the pixel limit, or have long rows filtered.",
        ("truncated-media", "trainer-crash", "dropped-row", "over-length"),
    ),
    Known(
        "wrong-template",
        (r"does not support (?:image|video|audio) input|Template \S+ does not exist|template_type: \S+ not in",),
        "The template is unknown, or is not one for this model's media.",
        "Name the model's own template in the trainer's config.",
        ("invalid-config", "template-mismatch"),
    ),
    Known(
        "unpaired-media",
        (
            r"(?:image|video|audio)_offset \d+ (?:!=|>=) len|Number of images provided",
            r"placeholders and no (?:pixels|features)|must be followed by an <audio>|must match number of audios",
            r"index \d+ is out of bounds for dimension 0 with size|Invalid input type.{0,40}image",
            r"StopIteration interacts badly|placeholder spans than entries|no source images found in input_ids",
            r"No (?:image|audio) were provided, but there are|were provided, but there are no audio tokens",
            r"placeholders must be formatted as|inconsistently sized batches of images|must match number of texts",
        ),
        "A row's markers and its media do not pair up.",
        "Give each listed file one marker, in the column and the form that the trainer reads.",
        ("marker-count", "unread-data", "misplaced-marker", "control-token", "trainer-crash", "truncated-media"),
    ),
    Known(
        "refused-config",
        (
            r"not applicable in the current training stage|is incompatible with|only valid for|cannot be set as True",
            r"Please (?:specify|make sure eval_dataset)|cannot be smaller than|Invalid fine-tuning|duplicate key",
            r"not used by the HfArgumentParser|remaining_argv|load_best_model_at_end requires",
            r"requires a flash attention|not supported for (?:vision|language modeling)",
            r"only supported for conversational|GRPO requires|SystemExit: 2|batch size must be > 1",
            r"evenly divisible by num_generations|command not found|self\.system: |invalid choice",
            r"not in the dataset\. Current columns|is not supported for vision|Cannot specify `val_size`",
        ),
        "The trainer refuses its config.",
        "Give --train-config to have the options checked against each other and against the data.",
        ("invalid-config",),
    ),
    Known(
        "past-vocabulary",
        (
            r"index out of range in self|srcIndex < srcSelectDimSize|t >= 0 && t < n_classes",
            r"Target \d+ is out of bounds",
        ),
        "A token id or a label lies outside the model's vocabulary or classes.",
        "Tokenize with this model's tokenizer, and resize the embedding for added tokens.",
        ("invalid-row", "trainer-crash", "misaligned-columns"),
    ),
    Known(
        "wrong-role",
        (r"Invalid role|Unexpected role|roles must alternate|(?:query|response)_role: |No user query found",),
        "A turn has a role that the trainer does not take there.",
        "Use system, user, assistant and tool, in that order.",
        ("turn-order", "dropped-row", "trainer-crash"),
    ),
    Known(
        "unlike-turns",
        (r"apply_chat_template to each turn separately",),
        "verl writes each turn alone, and this chat template writes the whole conversation otherwise.",
        "Change the row, or set `ignore_input_ids_mismatch` if the turns as verl joins them are what you want.",
        ("trainer-crash", "turn-order"),
    ),
    Known(
        "unlike-shapes",
        (r"stack expects each tensor to be equal size",),
        "A collator stacked values of unequal size, such as the patches of two images.",
        "Use a collator that joins pixels one after another, or pads the rows.",
        ("trainer-crash", "invalid-config", "misaligned-columns"),
    ),
    Known(
        "missing-column",
        (
            r"KeyError: |Column '\S+' doesn't exist|No columns in the dataset match|inputs\.rejected is None",
            r"called without",
        ),
        "Some code looked for a column or a key that is not there.",
        "If it was reading a row, check the config's column names against the rows, and see --columns.",
        _ROWS,
        _ANY_CODE,
    ),
    Known(
        "wrong-form",
        (
            r"string indices must be integers|'(?:NoneType|NAType|list|dict|int|str|float)' object (?:has no|is not)",
            r"object of type '\w+' has no len|list index out of range|only a single or a list of entries",
            r"Cannot have both|can only concatenate|unsupported operand type|not supported between instances",
            r"bytes-like object is required|Invalid JSON format in|flat list of images|`text` must be a string",
            r"should in content|must be dict, |invalid literal for int|Expected a string, got",
            r"Expect input is a list of|loss can't be taken|AssertionError$|expected str instance",
            r"No such file or directory: \W*(?:\[|'')|IsADirectoryError|rejected_response: ",
            r"the JSON object must be str|Could not infer dtype of|requires conversational prompts",
            r"(?:list|tuple) indices must be integers|cannot unpack non-iterable|values to unpack|unhashable type",
            r"argument of type '\w+' is not|malformed node or string|AssertionError: (?:message|new_str|role): ",
            r"'(?:bool|bytes|tuple|numpy\.\w+)' object (?:has no|is not)|expected string or bytes|len\(box\): ",
            r"argument (?:\d |'\w+' )?must be (?:str|a str)|expected str, bytes or os\.PathLike",
            r"TextEncodeInput must be|UndefinedError: (?:'?None|'?\w+ object)'? has no",
            r"path should be string, bytes|truth value of an (?:empty )?array|boolean value of NA is ambiguous",
            r"(?:int|float)\(\) argument must be|is not JSON serializable",
        ),
        "Some code met a value of another type than it takes. If that was the data loader, a row is in the wrong form.",
        "Typical are null where a list is wanted, a list saved as text, and typed parts where text is wanted.",
        (*_ROWS, "mixed-schema", "missing-media", "dropped-row"),
        _ANY_CODE,
    ),
    Known(
        "no-file",
        (r"No such file or directory",),
        "A file is not there.",
        "If a row names it, correct the path or the folder that it starts from.",
        ("missing-media", "invalid-config"),
        "It may be any other file, such as a checkpoint or a config.",
    ),
    # These come last: a log often holds them beside the error that says more.
    Known(
        "deleted-rows",
        (r"Dataset filtered, origin length",),
        "ms-swift deleted rows, and went on without them.",
        "It deletes the rows that it can't read or encode, and those past the length limit. `--strict true` raises.",
        ("dropped-row", "lost-rows", *_ROWS, "missing-media", "unreadable-media"),
    ),
    Known(
        "waiting-ranks",
        (r"collective operation timeout|Timed out waiting \d+ms for (?:send|recv)",),
        "Some ranks waited for a collective operation that another never joined.",
        "If it stops at the same step each time, ranks may have different kinds of media, and so call the vision "
        "tower unequally often. Give every batch the same kinds.",
        ("mixed-media",),
        "A rank that crashed, ran out of memory or was slow does the same, as does the network. Read each rank's log.",
    ),
    Known(
        "endless-answers",
        (r"repeats itself|never stops|(?:does not|doesn't|won't) stop generating",),
        "The model did not learn to end its answers.",
        "The length limit cuts the end token off, or it is never trained.",
        ("lost-rows", "over-length", "truncated-answer", "template-mismatch"),
        "The server may use another chat template, or other stop tokens, than training did.",
    ),
)
