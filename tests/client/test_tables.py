import base64
import json

import numpy as np
import pytest

from reaas.data import ReaderLimits, as_cell, open_dataset, read_upload
from reaas.errors import DataError, InputError
from tests.client.files import encoded, noise, pixels_of, write_folder

TEXTS = ['a "naïve", fine; film', "two\nlines<br />", ""]
ROWS = ['"a ""naïve"", fine; film"{0}1', '"two\nlines<br />"{0}0', "{0}1"]


def table(separator=",", header="text{0}label", before="", between="\n", after=""):
    return before + between.join([header, *ROWS]).format(separator) + after


def opened(tmp_path, content, name="set.csv"):
    data = content.encode() if isinstance(content, str) else content
    return open_dataset(write_folder(tmp_path, {name: data}) / name)


@pytest.mark.parametrize(
    "content",
    [
        table(),
        table(before="\ufeff", between="\r\n", after="\r\n"),
        table(";"),
        table(";", before="sep=;\n"),
        table("\t"),
        table(header=" TEXT {0} Label"),
        table(header='"Sentence"{0}"class"{0}{0}'),
        table(between="\n\n,\n", after="\n , \n"),
        table(before="Reviews, March\nText\n\n"),
        table(after="\ntext,label\n"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    dataset = opened(tmp_path, content)
    assert (list(dataset), dataset.labels, dataset.modality) == (TEXTS, ["1", "0", "1"], "text")


def test_a_corpus_tsv_keeps_its_quotes(tmp_path):
    dataset = opened(tmp_path, 'sentence\tlabel\n"so" bad\t0\n"unclosed\t1\n', "set.tsv")
    assert list(dataset) == ['"so" bad', '"unclosed']


def test_two_stray_quotes_do_not_join_the_rows_of_a_tsv(tmp_path):
    dataset = opened(tmp_path, 'text\tlabel\n"Slow\t0\nFine\t1\nOf 40"\t1\nDull\t0\n', "set.tsv")
    assert (list(dataset), dataset.labels) == (['"Slow', "Fine", 'Of 40"', "Dull"], list("0110"))


def test_a_quoted_text_may_have_a_comma_and_a_line_break(tmp_path):
    assert list(opened(tmp_path, 'text,label\n"Well, no\nYes",1\n')) == ["Well, no\nYes"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("NA EU", ["NA", "EU"]), ("None Mild", ["None", "Mild"]), ("NaN #N/A", None)],
)
def test_a_class_may_be_called_na_where_classes_have_names(tmp_path, labels, expected):
    rows = "".join(f"a,{label}\n" for label in labels.split())
    assert opened(tmp_path, f"text,label\n{rows}").labels == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\nfine, really,1\n", "line 2 has 3 fields"),
        ('text,label\nfine,1\n"unclosed,0\nfine,1\n', "line 3 has a stray or unclosed quote"),
        ("text,label\nfine,1\nbad,\n", "line 3 has no label"),
        ("text,Text,label\na,b,1\n", "two columns named 'text'"),
        ("id,text,label\na,fine,1\nb,good,1\nTotal,,2\n", "line 4 holds totals"),
        ("path,label\na.png,1\nb.png,1\nTOTAL:,2\n", "line 4 holds totals"),
        ("text,label\n,-\nfine,1\nbad,0\n", "line 2 holds totals or units"),
        ('text,label\na,0\nb,1\n"Slow,0\nfine,1\n40",1\n', "quote opens on line 4"),
        ("text,label\na,1\nb,0\nc,NaN\nd,#DIV/0!\n", r"line 4 \('NaN'\), line 5 .* no label"),
        ("text,label\na,good\nb,#N/A\n", "line 3 .* no label"),
        ("text,label\na,1\nb,NA\n", "line 3 .* no label.* another name"),
        ("```csv\ntext,label\na,1\nb,0\n```\n", "line 5 is a Markdown code fence"),
        ("text,label\n,1\n,0\n", "every text in it is empty"),
        ("path,text\ngone.png,a\n", "both texts and the paths of images"),
        ("id,comment,author,label\n1,fine,me,1\n", "ids are not the names of images"),
        ("", "the file is empty"),
        ("fine,1\nbad,0\n", "no header line"),
        ("text,label\n", "no images or texts"),
        ("text,label\nnaïve,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        opened(tmp_path, content)


def test_a_table_of_paths_finds_its_images_beside_itself(tmp_path):
    images = noise(2)
    write_folder(tmp_path, {"in/a.png": encoded(images[0]), "in/b.png": encoded(images[1])})
    dataset = opened(tmp_path, "Label;File name\n007;in\\b.png\ncat;in/a.png\ncat;gone.png\n")
    assert (dataset.ids, dataset.labels) == (
        ["in/b.png", "in/a.png", "gone.png"],
        ["007", "cat", "cat"],
    )
    np.testing.assert_array_equal(pixels_of(dataset.select([0, 1])), images[::-1])
    assert "no such file" in str(list(dataset)[2])


@pytest.mark.parametrize("home", ["", "set/", "images/"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("set.csv", "id,label\nb.1,dog\na,cat\n"),
        ("set.csv", "image,label\nb.1,dog\na.png,cat\n"),
        ("set.csv", "file_name,text,label\n{0}b.1.JPG,a dog,dog\n{0}a.png,a cat,cat\n"),
        (
            "set.json",
            '[{{"image": "b.1.JPG", "class": "dog"}}, {{"image": "a.png", "class": "cat"}}]',
        ),
    ],
    ids=["bare-ids", "bare-names", "captions", "json"],
)
def test_a_table_names_its_images_in_any_of_these_ways(tmp_path, home, name, content):
    write_folder(tmp_path, {f"{home}a.png": b"a", f"{home}b.1.JPG": b"b"})
    dataset = opened(tmp_path, content.format(home), name)
    assert (list(dataset), dataset.labels) == ([b"b", b"a"], ["dog", "cat"])


def test_a_bare_name_of_two_images_is_refused(tmp_path):
    write_folder(tmp_path, {"a.png": b"", "a.jpg": b""})
    with pytest.raises(DataError, match=r"a\.jpg or a\.png"):
        opened(tmp_path, "id,label\na,cat\n")


@pytest.mark.parametrize("source", ["review1.txt", "https://example.com/a.jpg"])
def test_a_text_beside_its_source_stays_the_input(tmp_path, source):
    assert list(opened(tmp_path, f"file,text\n{source},good\n")) == ["good"]


RECORDS = [{"id": "1", "text": "good", "label": 1}, {"Sentence": "bad", "class": 0}]
LINES = [json.dumps(record) for record in RECORDS]


@pytest.mark.parametrize(
    "content", ["\ufeff" + json.dumps(RECORDS, indent=2), json.dumps(RECORDS), "\r".join(LINES)]
)
def test_json_may_be_an_array_or_have_old_line_endings(tmp_path, content):
    dataset = opened(tmp_path, content, "set.json")
    assert (list(dataset), dataset.labels) == (["good", "bad"], ["1", "0"])
    assert dataset.ids == ["1", "1-2"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["```json", *LINES, "```"], "line 1 is a Markdown code fence"),
        ([LINES[0], "// more", LINES[1]], "line 2 has a comment"),
        ([LINES[0] + ",", LINES[1]], "line 1 has a comma with nothing after it"),
        (["[", LINES[0] + ",", "]"], "line [23] has a comma with nothing after it"),
        (["[", LINES[0], LINES[1], "]"], "line 3 is not JSON"),
        (['["good"]'], "item 1 is not a JSON object"),
    ],
)
def test_json_with_something_else_in_it_is_refused_with_its_cause(tmp_path, lines, cause):
    with pytest.raises(DataError, match=cause):
        opened(tmp_path, "\n".join(lines), "set.jsonl")


def test_an_image_in_json_may_be_a_data_uri(tmp_path):
    uri = "data:image/png;base64," + base64.b64encode(file := encoded(noise(1)[0])).decode()
    assert list(opened(tmp_path, json.dumps({"image": uri}), "set.jsonl")) == [file]


def test_json_lines_may_have_a_bom_crlf_blank_lines_and_capitals(tmp_path):
    lines = [json.dumps({"Text": text, "LABEL": 1, "id": i + 5}) for i, text in enumerate(TEXTS)]
    dataset = opened(tmp_path, "\ufeff" + "\r\n\r\n".join(lines), "set.jsonl")
    assert (list(dataset), dataset.labels, dataset.ids) == (TEXTS, ["1"] * 3, ["5", "6", "7"])


def test_a_bad_line_of_an_upload_fails_alone(tmp_path):
    bad = [{"image": "*"}, {"pixels": [[1], [1, 1]]}, {"pixels": [[255]]}, {"text": "a"}, {}]
    lines = [{"pixels": [[0, 1]]}, *bad]
    (tmp_path / "upload").write_text("\n".join(map(json.dumps, lines)))
    good, *rest = read_upload(tmp_path / "upload", ReaderLimits())
    np.testing.assert_array_equal(good, [[[0.0], [1.0]]])
    assert [type(raw) for raw in rest if not isinstance(raw, InputError)] == []
    assert len(rest) == len(bad)


def test_a_cell_is_never_a_formula():
    cells = ["=1+1", " @x", "+1", "-1+1", "-1", "a=b"]
    assert [*map(as_cell, cells)] == ["'=1+1", "' @x", "'+1", "'-1+1", "-1", "a=b"]
