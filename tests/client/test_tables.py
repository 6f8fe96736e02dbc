import json

import numpy as np
import pytest

from reaas.data import Limits, as_cell, open_dataset, read_upload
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
        ("fine,1\nbad,0\n", "no header line"),
        ("text,label\n", "no images or texts"),
        ("text,label\nnaïve,1\n".encode("cp1252"), "not UTF-8"),
        ("text,label\nfine,1\n".encode("utf-16"), "not UTF-8"),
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


def test_json_lines_may_have_a_bom_crlf_blank_lines_and_capitals(tmp_path):
    lines = [json.dumps({"Text": text, "LABEL": 1, "id": i + 5}) for i, text in enumerate(TEXTS)]
    dataset = opened(tmp_path, "\ufeff" + "\r\n\r\n".join(lines), "set.jsonl")
    assert (list(dataset), dataset.labels, dataset.ids) == (TEXTS, ["1"] * 3, ["5", "6", "7"])


def test_a_bad_line_of_an_upload_fails_alone(tmp_path):
    bad = [{"image": "*"}, {"pixels": [[1], [1, 1]]}, {"pixels": [[255]]}, {"text": "a"}, {}]
    lines = [{"pixels": [[0, 1]]}, *bad]
    (tmp_path / "upload").write_text("\n".join(map(json.dumps, lines)))
    good, *rest = read_upload(tmp_path / "upload", Limits())
    np.testing.assert_array_equal(good, [[[0.0], [1.0]]])
    assert [type(raw) for raw in rest if not isinstance(raw, InputError)] == []
    assert len(rest) == len(bad)


def test_a_cell_is_never_a_formula():
    cells = ["=1+1", " @x", "+1", "-1+1", "-1", "a=b"]
    assert [*map(as_cell, cells)] == ["'=1+1", "' @x", "'+1", "'-1+1", "-1", "a=b"]
