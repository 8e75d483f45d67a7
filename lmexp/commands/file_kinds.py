"""What a file's name tells of its part in a project.

A wrong guess here must be loud. A file that is taken for a log is absent from a run's copy, and
a verdict names any data that has changed.
"""

from pathlib import PurePosixPath

from lmexp.direction import word_set, words_of

PROGRAMS = word_set(
    ".py .pyx .pxd .sh .bash .zsh .fish .r .jl .lua .rb .pl .pm .php .m .js .mjs .cjs .ts .tsx "
    ".jsx .c .h .cc .cpp .cxx .hpp .cu .cuh .cl .metal .rs .go .java .kt .scala .clj .swift .cs "
    ".fs .hs .ml .ex .exs .erl .zig .nim .mojo .dart .d .f .f90 .stan .sql .awk .mk .cmake"
)
CONFIGS = word_set(".yaml .yml .toml .ini .cfg .conf .gin .jsonnet .j2 .jinja .lock .mod .sum")
COMPILED = word_set(".so .dylib .jar .class .wasm")
WEIGHTS = word_set(".pt .pth .ckpt .safetensors .keras .h5 .pkl .joblib .msgpack .onnx")
_DATASETS = WEIGHTS | word_set(
    ".csv .tsv .jsonl .ndjson .parquet .arrow .feather .npy .npz .bin .dat .data .hdf5 .mat .db "
    ".sqlite .pickle .tfrecord .xlsx .zip .gz .xz .zst .tar .jpg .jpeg .png .wav .mp3 .flac .mp4"
)
_DOCUMENTS = word_set(".md .rst .ipynb .html .pdf .patch .diff .bak .orig .swp .pid")
_LOGS = word_set(".log .out .err")
# What a loop around lmexp may write. The same kinds of file may also be a script's data.
_RECORDS = _LOGS | word_set(".txt .csv .tsv .json .jsonl .ndjson .png .svg .xlsx .db .sqlite")
_RECORD_WORDS = word_set("log logs result results history journal notes output stdout stderr")
_JOURNAL_WORDS = _RECORD_WORDS | word_set("experiments trials attempts ideas edits scores runs")
_DATA_WORDS = word_set("data dataset datasets corpus")
_SPLIT_WORDS = word_set("train val valid validation test dev input")
_OUTPUT_FOLDERS = word_set("out output outputs log logs result results runs checkpoints ckpt plots")
# No run needs these: they hold what other programs remember.
TOOL_FOLDERS = word_set(
    ".git .hg .svn .jj .idea .vscode .claude .cache __pycache__ .ipynb_checkpoints .mypy_cache "
    ".pytest_cache .ruff_cache .tox .hydra wandb lightning_logs mlruns multirun .DS_Store"
)


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def is_code(path: str) -> bool:
    suffix = suffix_of(path)
    return suffix in PROGRAMS or suffix in CONFIGS


def is_in_a_data_folder(path: str) -> bool:
    *folders, _ = path.lower().split("/")
    return not _DATA_WORDS.isdisjoint(folders)


def is_data(path: str) -> bool:
    """Say whether a file that is not code is data, however small it is."""
    if suffix_of(path) in _DATASETS or is_in_a_data_folder(path):
        return True
    words = set(words_of(PurePosixPath(path).name))
    return suffix_of(path) == ".txt" and bool(words & (_DATA_WORDS | _SPLIT_WORDS))


def is_document(path: str) -> bool:
    return suffix_of(path) in _DOCUMENTS or path.endswith("~")


def may_be_a_record(path: str) -> bool:
    return suffix_of(path) in _RECORDS


def is_a_record(path: str) -> bool:
    """Say whether the name is that of a log or of a table of results."""
    suffix = suffix_of(path)
    if suffix in _LOGS:
        return True
    words = words_of(PurePosixPath(path).stem)
    return (suffix in _RECORDS or not suffix) and bool(_RECORD_WORDS.intersection(words))


def is_output_folder(name: str) -> bool:
    """nanoGPT's out-shakespeare is one too."""
    return name.lower() in _OUTPUT_FOLDERS or name.startswith(("out-", "out_"))


def may_be_a_journal(path: str) -> bool:
    """Say whether a file of a config's kind is named as a loop would name its record of edits."""
    words = words_of(PurePosixPath(path).stem)
    return suffix_of(path) in CONFIGS and bool(_JOURNAL_WORDS.intersection(words))
