"""Which columns of a table are read, in every format, and what the user is told of it."""

import codecs
import csv
import io
import json
import re
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from reaas import cli
from reaas.certification.labels import label_notes, suspect_classes, training_classes
from reaas.cli.table_flags import reads_tables
from reaas.data import open_dataset
from reaas.data.labels import without_hidden_labels
from reaas.data.preparing import hold_out, overlap_notes, resized
from reaas.errors import DataError
from reaas.progress import Progress
from service import cli as server_cli
from tests.client.files import as_parquet, as_workbook, write_folder

TEXTS, MOODS = ["café €5", "so dull", "a joy", "no good"], ["good", "bad", "good", "bad"]
TOPICS, NAMES = ["toys", "toys", "books", "books"], ["a.png", "b.png", "c.png", "d.png"]
REVIEWS = {"category": TOPICS, "review": TEXTS, "sentiment": MOODS}
FLAGS = {"--text-column", "--label-column", "--path-column", "--id-column", "--encoding"}


def as_csv(columns):
    csv.writer(file := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return file.getvalue().encode()


def as_json_lines(columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()


WRITERS = {"set.csv": as_csv, "set.jsonl": as_json_lines, "set.parquet": as_parquet}
WRITERS["set.xlsx"] = lambda columns: as_workbook({"Sheet": columns})


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    write_folder(tmp_path, {name: name.encode() for name in NAMES})
    name = request.param
    return lambda columns: write_folder(tmp_path, {name: WRITERS[name](columns)}) / name


def test_two_columns_of_labels_stop_only_a_run_that_would_use_them(saved):
    dataset = open_dataset(saved(REVIEWS))
    assert (list(dataset), dataset.labels) == (TEXTS, None)
    for use in (
        lambda: hold_out(dataset, 0.5, 0),
        lambda: training_classes(dataset, dataset),
        lambda: label_notes({"good", "bad"}, dataset, must_overlap=False),
    ):
        with pytest.raises(DataError, match=r"'category', 'sentiment' could .* --label-column"):
            use()


def test_labels_in_doubt_leave_no_count_running_on_the_terminal(saved, capsys):
    dataset = open_dataset(saved(REVIEWS), progress=Progress(shown=True))
    assert tuple(capsys.readouterr().err.splitlines()) == dataset.notes


def test_a_run_is_told_the_columns_the_classes_and_what_was_passed_over(saved, capsys):
    path = saved(REVIEWS)
    dataset = open_dataset(path, label_column="Sentiment", progress=Progress(shown=True))
    assert dataset.labels == MOODS
    assert dataset.notes[:2] == (
        f"{path.name}: 4 texts in 2 classes: 'bad', 'good'.",
        f"{path.name}: Columns read: texts from 'review', labels from 'sentiment'. "
        "Passed over: 'category'.",
    )
    assert tuple(capsys.readouterr().err.splitlines()) == dataset.notes


def test_the_notes_stay_with_every_part_of_the_data(saved):
    whole = open_dataset(saved({"path": NAMES, "label": MOODS}))
    parts = [whole.select([1]), whole.sample(2), whole.first(1), resized(whole, 4)]
    assert whole.notes
    assert {part.notes for part in [*parts, *hold_out(whole, 0.5, 0)]} == {whole.notes}


def test_labels_that_were_not_found_are_said_to_be_missing_with_the_columns(saved):
    path = saved({"width": [1] * 4, "classid": [0, 1, 0, 1], "path": NAMES})
    dataset, told = open_dataset(path), "'width', 'classid', 'path'; .* --label-column"
    assert dataset.labels is None
    assert "without labels: none were found in its columns, 'width'" in dataset.notes[0]
    with pytest.raises(DataError, match=f"has no labels: .*{told}"):
        dataset.required_labels()
    assert open_dataset(path, label_column="ClassId").labels == list("0101")


@pytest.mark.parametrize(
    ("columns", "choices", "labels"),
    [
        ({"Category": MOODS, "Message": TEXTS}, {}, MOODS),
        ({"id": list("wxyz"), "tweet": TEXTS, "label": MOODS}, {}, MOODS),
        ({"text": TEXTS, "mood": MOODS}, {}, MOODS),
        ({"text": TEXTS, "author": list("wxyz")}, {}, None),
        ({"text": TEXTS, "mood": MOODS}, {"label_column": "none"}, None),
        ({"text": TEXTS, "label": MOODS, "topic": TOPICS}, {}, MOODS),
        ({"text": TEXTS, "label": MOODS, "topic": TOPICS}, {"label_column": "topic"}, TOPICS),
        ({"text": TEXTS, "review": MOODS}, {"label_column": "review"}, MOODS),
        ({"a": TEXTS, "b": MOODS, "c": TOPICS}, {"text_column": "a", "label_column": "b"}, MOODS),
        ({"text": TEXTS, "path": NAMES, "label": MOODS}, {"text_column": "text"}, MOODS),
        ({"text": TEXTS, "id": ["1"] * 4, "label": MOODS}, {"id_column": "none"}, MOODS),
    ],
)
def test_texts_are_read_where_there_is_one_way_or_the_user_chose(saved, columns, choices, labels):
    dataset = open_dataset(saved(columns), **choices)
    assert (list(dataset), dataset.labels) == (TEXTS, labels)


@pytest.mark.parametrize(
    ("columns", "choices"),
    [
        ({"image_id": NAMES, "label": MOODS}, {}),
        ({"image_id": list("abcd"), "label": MOODS}, {}),
        ({"id": list("abcd"), "source": TOPICS, "label": MOODS}, {}),
        ({"scan": NAMES, "text": TEXTS, "label": MOODS}, {"path_column": "scan"}),
    ],
)
def test_images_are_read_where_there_is_one_way_or_the_user_chose(saved, columns, choices):
    dataset = open_dataset(saved(columns), **choices)
    assert ([raw.decode() for raw in dataset], dataset.labels) == (NAMES, MOODS)


@pytest.mark.parametrize(
    ("columns", "choices", "cause"),
    [
        ({"a": TEXTS, "b": TEXTS, "label": MOODS}, {}, "'a', 'b', 'label', .* --text-column"),
        ({"age": [1, 2, 3, 4], "label": MOODS}, {}, "'age', 'label', .* --text-column"),
        ({"sentence": TEXTS, "review": TEXTS}, {}, "'sentence', 'review' could .* --text-column"),
        (REVIEWS, {"text_column": "body"}, "no column 'body' .* 'category', 'review', 'sentiment'"),
        (REVIEWS, {"text_column": "review", "path_column": "category"}, "not both"),
    ],
)
def test_doubt_about_the_inputs_lists_the_columns_and_the_flag(saved, columns, choices, cause):
    with pytest.raises(DataError, match=cause):
        open_dataset(saved(columns), **choices)


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "a#b", "b#a"],
        ["a", "b", "a, b", "b, a"],
        ["c", "c", "a|b", "b|a"],
        [["a"], ["b"], ["a", "b"], ["b", "a"]],
    ],
)
def test_rows_with_several_labels_stop_a_run_unless_the_column_is_named(saved, labels):
    path = saved({"text": TEXTS, "label": labels})
    with pytest.raises(DataError, match=r"rows have several labels.* --label-column"):
        open_dataset(path).required_labels()
    named = open_dataset(path, label_column="label").labels
    assert named[2:] == ["a#b", "a#b"]
    assert "'a#b' joins several labels" in " ".join(suspect_classes([*named, "a", "b"]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([["a"], ["it's"], ["a"], ["b, c"]], ["a", "it's", "a", "b, c"]),
        ([[1], [0], [1], [0]], list("1010")),
        (["1,0", "1", "1,5", "5"], ["1", "1", "1.5", "5"]),
        (["no go", "no  go", "no\xa0go", "no\tgo"], ["no go"] * 4),
        (["C", "C#", "C++", "[x]"], ["C", "C#", "C++", "[x]"]),
        (["tench, Tinca", "crane", "1,000", "a"], ["tench, Tinca", "crane", "1,000", "a"]),
    ],
)
def test_each_class_has_one_spelling_and_no_two_are_merged(saved, labels, expected):
    assert open_dataset(saved({"text": TEXTS, "label": labels})).labels == expected


def test_labels_that_differ_by_what_is_between_their_words_are_pointed_out():
    assert suspect_classes(["not good", "not_good", "-1", "1", "1-2", "12"] * 2) == [
        "The labels 'not good', 'not_good' look alike, but are separate classes."
    ]


def test_a_stored_head_keeps_the_classes_that_are_now_spelled_otherwise(saved):
    labels = ["no  go", "1,5", "['a']", "b"]
    test, _ = without_hidden_labels(open_dataset(saved({"text": TEXTS, "label": labels})), labels)
    assert test.labels == labels


def test_copies_with_different_labels_are_named(saved):
    train = open_dataset(
        saved({"text": [*TEXTS, "a joy", "so dull"], "label": [*MOODS, "bad", "bad"]})
    )
    (note,) = overlap_notes(train, open_dataset(["new"]), Progress(shown=False))
    assert note.startswith("1 text has copies") and "'a joy' is 'bad' and 'good'" in note


@pytest.mark.parametrize(("name", "cause"), [("1.2E+18", ", as if .* rounded .*"), ("7", "")])
def test_a_repeated_id_names_its_rows_and_the_way_out(saved, name, cause):
    told = rf"\w+ \d and \w+ \d have the same id, '{re.escape(name)}'{cause}; .* --id-column none"
    with pytest.raises(DataError, match=told):
        open_dataset(saved({"id": ["a", name, "b", name], "text": TEXTS}))


def test_images_that_are_missing_are_found_out_on_opening(saved):
    dataset = open_dataset(saved({"path": [*NAMES[:3], "gone.png"]}))
    assert "Not found: 1 image, 'gone.png'" in dataset.notes[2]
    with pytest.raises(DataError, match=r"no image in the column 'file' was found: 'x/a\.png'"):
        open_dataset(saved({"file": [f"x/{name}" for name in NAMES]}))


def test_another_machines_paths_are_found_by_their_ends_if_those_differ(saved):
    dataset = open_dataset(saved({"image": [f"/data/3/{name}" for name in NAMES], "choice": MOODS}))
    assert ([raw.decode() for raw in dataset], dataset.labels) == (NAMES, MOODS)
    with pytest.raises(DataError, match="no image in the column 'image'"):
        open_dataset(saved({"image": ["/data/cat/a.png", "/data/dog/a.png"]}))


def test_a_workbook_of_several_tables_is_read_by_the_name_of_a_sheet(tmp_path):
    sheets = {"Read me": {"Made in March": []}, "Train": {"text": TEXTS}, "Test": {"text": MOODS}}
    (path := tmp_path / "set.xlsx").write_bytes(as_workbook(sheets))
    assert list(open_dataset(path, split="test")) == MOODS
    dataset = open_dataset(f"{path}:Train")
    assert list(dataset) == TEXTS
    assert dataset.notes[-1].endswith("Sheet read: 'Train'. Passed over: 'Read me', 'Test'.")
    for source, cause in [(path, "'Train', 'Test' could .* add :Train"), (f"{path}:x", "no sheet")]:
        with pytest.raises(DataError, match=cause):
            open_dataset(source)


def test_a_table_without_a_header_is_read_by_the_numbers_of_its_columns(tmp_path):
    (path := tmp_path / "set.csv").write_text("1,fine\n2,dull\n")
    with pytest.raises(DataError, match=r"starts with '1', 'fine'.*their numbers"):
        open_dataset(path)
    dataset = open_dataset(path, text_column="2", label_column="1")
    assert (list(dataset), dataset.labels) == (["fine", "dull"], ["1", "2"])


def test_the_table_among_images_takes_the_choice_too(tmp_path):
    table = as_csv({"file_name": NAMES, "category": TOPICS, "sentiment": MOODS})
    write_folder(tmp_path, dict.fromkeys(NAMES, b"") | {"metadata.csv": table})
    with pytest.raises(DataError, match=r"metadata\.csv: each of .* --label-column"):
        open_dataset(tmp_path).required_labels()
    dataset = open_dataset(tmp_path, label_column="sentiment")
    assert dataset.labels == MOODS
    assert "labels from 'sentiment'" in dataset.notes[1]


@pytest.mark.parametrize("name", ["set.csv", "set.jsonl"])
@pytest.mark.parametrize(
    ("mark", "codec", "named"),
    [
        (codecs.BOM_UTF16_LE, "utf-16-le", None),
        (codecs.BOM_UTF16_BE, "utf-16-be", None),
        (codecs.BOM_UTF8, "utf-8", "cp1252"),
        (b"", "cp1252", "cp1252"),
        (b"", "gb18030", "GB18030"),
    ],
)
def test_text_is_decoded_by_its_mark_or_else_as_named(tmp_path, name, mark, codec, named):
    content = WRITERS[name]({"text": TEXTS}).decode()
    (tmp_path / name).write_bytes(mark + content.encode(codec))
    assert list(open_dataset(tmp_path / name, encoding=named)) == TEXTS


@pytest.mark.parametrize(
    ("named", "cause"),
    [(None, "line 2 is not UTF-8.*--encoding cp1252"), ("klingon", "takes a"), ("zip", "takes a")],
)
def test_an_encoding_is_never_guessed(tmp_path, named, cause):
    (tmp_path / "set.csv").write_bytes("text\ncafé".encode("cp1252"))
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path / "set.csv", encoding=named)


def test_the_flags_reach_the_reader_through_a_command(saved):
    app = typer.Typer()

    @app.command()
    @reads_tables("data", "absent")
    def show(data: str, absent: Annotated[str | None, typer.Option()] = None):
        print(open_dataset(data).labels, absent)

    done = CliRunner().invoke(app, [str(saved(REVIEWS)), "--label-column", "category"])
    assert done.output == f"{TOPICS} None\n"


@pytest.mark.parametrize(
    ("app", "names"),
    [
        (cli.app, ["certify", "predict", "check", "features", "verify", "seaas"]),
        (server_cli.app, ["pretrain", "demo", "audit steal", "audit white-box", "adapt"]),
    ],
)
def test_every_command_that_reads_data_has_the_flags(app, names):
    for name in names:
        command = typer.main.get_command(app)
        for word in name.split():
            command = command.commands[word]
        assert {flag for parameter in command.params for flag in parameter.opts} >= FLAGS
