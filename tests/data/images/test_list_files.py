"""List files in the formats, encodings and layouts that users save them in."""

import csv
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.manifests import load_manifest, touch_files
from uda_bench.data.images.classes import ClassIndex
from uda_bench.utils.errors import UserError

A, B, C = "Real World/café/a (1).jpg", "Real World/café/b, 2.PNG", "Real World/mug/c.jpg"
ROWS = [(A, "x y"), (B, "x y"), (C, "z")]
EXPECTED_PATHS = [f"set/{path}" for path, _ in ROWS]
ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"


def read_text_as_list(text, path="set/list.csv"):
    touch_files(*EXPECTED_PATHS, path)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_manifest(path)


def format_rows(template, header="", newline="\n", transform=str):
    return header + "".join(
        template.format(transform(path), label) + newline for path, label in ROWS
    )


def remove_suffix(path):
    return path.rpartition(".")[0]


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{} {}"),
        format_rows("  {}   {}  ", "\ufeff", "\r\n") + "\r\n\r\n",
        format_rows("{} {}", "path label\n", "\r"),
        format_rows("{} {}", "# Made from a.jpg\n"),
        format_rows('"{}" {}'),
        format_rows('"{}",{}'),
        format_rows('"{}", "{}"', '"Path", "Label"\n'),
        format_rows("{};{}", "Datei;Klasse\n"),
        format_rows("{};{};;", "sep=;\nMy photos, 01/02/2024;;;\n;;;\nfile;class;;\n") + ";;;\n",
        format_rows("{}\t{}", "Photos of 2024\n\n"),
        format_rows("{}|{}"),
        format_rows("{1};{0}", "label;path\n"),
        format_rows("{1}\t{0}"),
        format_rows("{};{}", "x;y\n"),
        format_rows('7,"{}",{}', ",file,kind\n"),
        format_rows('"{}",640,{},train', "path,width,Class_Name,split\n"),
        format_rows("{};3;4;{}", "path;x;y;label\n"),
        format_rows("{0};{1};all", "path;label;category\n"),
        format_rows("{0};id {1};{1}", "path;class_id;class_name\n"),
        format_rows("{};{}") * 2,
        format_rows("{};{}", transform=lambda path: "./" + path),
        format_rows("{};{}", transform=lambda path: "../set/" + path),
        format_rows("{};{}", transform=lambda path: path.replace("/", "\\")),
        format_rows("{};{}", transform=lambda path: "C:\\Users\\Zoë\\" + path.replace("/", "\\")),
        format_rows("{} {}", transform=lambda path: "/data/images/" + path.replace("l W", "l_W")),
        format_rows("{};{}", transform=lambda path: unicodedata.normalize("NFD", path).upper()),
        format_rows("{};{}", transform=remove_suffix),
        format_rows("{1};{0}", "Title\nbreed;image_id\n", transform=remove_suffix),
        f'filename, x y, z, unused\n{A}, 1, 0, 0\n"{B}", 1, 0, 0\n{C}, 0, 1, 0\n',
        f";file;z;x y\n0;{A};0.0;1.0\n1;{B};0.0;1.0\n2;{C};1.0;0.0\n",
        f"file;z;x y\n{A};False;True\n{B};False;True\n{C};True;False\n",
        *(format_rows("{};{}", newline="\r\n").encode(encoding) for encoding in ENCODINGS),
    ],
)
def test_list_variants_give_the_same_manifest(text):
    manifest = read_text_as_list(text)
    assert (manifest.paths, manifest.labels) == (EXPECTED_PATHS, [label for _, label in ROWS])


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{}"),
        format_rows('"{}"', "path\n"),
        format_rows("{} -1"),
        format_rows("1;{}", "id;path\n"),
        format_rows('"{}"', "id\n", transform=remove_suffix),
    ],
)
def test_list_of_only_paths_is_unlabeled(text):
    manifest = read_text_as_list(text)
    assert (manifest.paths, manifest.labels) == (EXPECTED_PATHS, None)


def test_paths_may_start_from_the_parent_directory():
    assert read_text_as_list(format_rows("{} {}"), "set/lists/all.txt").paths == EXPECTED_PATHS


def test_parent_references_follow_a_linked_list_directory():
    touch_files("disk/run/list.csv", "disk/cat/1.jpg", "cat/1.jpg")
    Path("disk/run/list.csv").write_text("../cat/1.jpg,cat\n")
    Path("link").symlink_to("disk/run")
    assert Path(load_manifest("link/list.csv").paths[0]).samefile("disk/cat/1.jpg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{C};z\n{C};собака\n".encode("cp1251"), "line 2: the encoding is unknown"),
        (f"{A};z\n".encode() + f"{B};z\n".encode("cp1252"), "line 1: the encoding .* mixed"),
        (b"\x00\x00\x81\x00\x00", "is not text in UTF-8"),
        (f"{C};z\n{A};\n", "line 2: the label is missing"),
        (f"{C};z\n{A};NA\n", "line 2: the label is missing"),
        (f"{C};0\n{B};1\n{A};-1\n", "line 3: the label is missing"),
        (f'{C},z\n{A},"z\n{C},z\n', "line 2: a quote is misplaced"),
        (f"path,label\nc.pgn,z\n{C},z\n", "line 2: 'c.pgn' is not an image"),
        (f"{C};z\n{A};z\nmug/none.jpg;z\n", "line 3: there is no file mug/none.jpg"),
        (f"{C};z\n{C};y\n", "line 2: line 1 gives .* another label"),
        (f"{C};z\nTotal;1\n", "line 2: 'Total' is not an image"),
        (f"mug/c.jgp;z\n{C};z\n", "line 1: 'mug/c.jgp' is not an image"),
        (f"{C};z;7\n", r"line 1: several columns could hold the label \(z, 7\)"),
        (f"{C} 0 1 0\n", "line 1: several columns"),
        (f"filename,x,y,species\n{C},3,4,z\n", r"several columns .* \(x, y, species\)"),
        (f"path,class,target\n{C},z,a\n{A},z,b\n", r"several columns .* \(class, target\)"),
        (f"path,y,z\n{C},0,1\n{A},1,1\n", "line 3: 2 of the columns y, z are 1"),
        (f"path,y,z\n{C},0,0\n{A},1,0\n", "line 2: 0 of the columns y, z are 1"),
        (f"path,Unlabeled,z\n{C},0,1\n{A},1,0\n", "line 3: the label is missing"),
        (f"path,label\n{C},big, red\n", "line 2: it has more fields than the header"),
        ("x/y.jpg 1\n", "line 1: there is no file x/y.jpg, nor any other"),
        (f"id,label\nlost,z\n{remove_suffix(C)},z\n", "line 2: there is no file lost"),
        (f"17,y\n{remove_suffix(C)},z\n", "line 1: there is no file 17"),
        ("id,label\n17,cat\n", "No line of .* names an image file"),
        ("", "No line of"),
    ],
)
def test_invalid_list_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(UserError, match=message):
        ClassIndex(["z"]).get_label_indices(read_text_as_list(text))


def test_missing_file_is_not_replaced_by_another_of_the_same_name():
    touch_files("set/cat/1.jpg", "set/cat/2.jpg", "set/3.jpg")
    with pytest.raises(UserError, match="line 3: there is no file"):
        read_text_as_list("/far/cat/1.jpg 0\n/far/cat/2.jpg 0\n/far/dog/3.jpg 1\n")


def test_binary_label_beside_a_flag_is_not_one_hot():
    assert read_text_as_list(f"path,label,flag\n{A},1,1\n{C},0,1\n").labels == ["1", "0"]


def test_one_hot_columns_may_have_the_names_of_label_headers():
    manifest = read_text_as_list(f"path,target,clutter\n{A},1,0\n{C},0,1\n")
    assert manifest.labels == ["target", "clutter"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("label", ["é", "naïve", "maçã", "Größe", "œuf", "l\u2019été", "©"])
def test_accented_labels_survive_in_a_two_line_list(label, encoding):
    touch_files("set/1.png", "set/2.png")
    assert read_text_as_list(f"1;{label}\n2;mug\n".encode(encoding)).labels == [label, "mug"]


@given(
    st.text(st.characters(categories=["L", "So"]), min_size=1, max_size=8),
    st.sampled_from(ENCODINGS[:-1]),
)
def test_any_unicode_label_survives(text, encoding):
    assert read_text_as_list(f"{C};x{text}\n".encode(encoding)).labels == [f"x{text}"]


words = st.text("aé1 ,;|\"'()", min_size=1, max_size=6).map(lambda text: f"a{text}z")


@given(
    st.dictionaries(words, words, min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans()
)
def test_output_of_the_csv_module_round_trips(entries, delimiter, has_header):
    with tempfile.TemporaryDirectory() as directory:
        rows = [(f"{name}.jpg", label) for name, label in entries.items()]
        touch_files(*(Path(directory, name) for name, _ in rows))
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([("path", "label")] * has_header + rows)
        Path(directory, "list.csv").write_bytes(text.getvalue().encode())
        manifest = load_manifest(Path(directory, "list.csv"))
    assert [Path(path).name for path in manifest.paths] == [name for name, _ in rows]
    assert manifest.labels == list(entries.values())


def test_file_names_may_follow_a_number_and_be_in_a_directory_named_after_the_list():
    touch_files("set/train/a b.png", "set/train/c.png")
    manifest = read_text_as_list("7 a b.png\n3 c.png\n", "set/train.txt")
    assert manifest.paths == ["set/train/a b.png", "set/train/c.png"]
    assert manifest.labels == ["7", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n2,1\n1,0\n3,1\n",
        "label,id\n1,2\n0,1\n1,3\n",
        ",name,label\n1,2,1\n2,1,0\n3,3,1\n",
        "rank,id,label\n1,2,1\n2,1,0\n3,3,1\n",
        "2 1\n1 0\n3 1\n",
        "002.png,1\n001.png,0\n003.png,1\n",
    ],
)
def test_ids_are_found_in_the_sibling_directory_that_the_list_is_named_after(text):
    touch_files(*(f"set/{split}/00{id}.png" for split in ("test", "train") for id in range(4)))
    manifest = read_text_as_list(text, "set/trainLabels.csv")
    assert manifest.paths == [f"set/train/00{id}.png" for id in (2, 1, 3)]
    assert manifest.labels == ["1", "0", "1"]


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [
        ("test/1.png train/1.png", "1,cat\n", "could be in any of set/test, set/train"),
        ("train/1.jpg train/1.png", "1,cat\n", "matches several files"),
        ("train/1.png train/2.png", "1,2\n2,1\n", "columns 1, 2 of .* could each hold"),
    ],
)
def test_ambiguous_ids_are_refused(files, text, message):
    touch_files(*(f"set/{name}" for name in files.split()))
    with pytest.raises(UserError, match=message):
        read_text_as_list(text, "set/labels.csv")


def test_json_lines_are_read_by_key():
    entries = [
        {"file_name": A, "label": 3, "text": "a, b", "objects": {"bbox": []}},
        {"label": "café", "file_name": C},
    ]
    text = "\n\n".join(map(json.dumps, entries))
    manifest = read_text_as_list(text, "set/metadata.jsonl")
    assert (manifest.paths, manifest.labels) == ([f"set/{A}", f"set/{C}"], ["3", "café"])
    with pytest.raises(UserError, match="line 4: this is not a JSON object"):
        read_text_as_list(text + "\n{", "set/metadata.jsonl")
    text = json.dumps({"file_name": B}) + "\n" + text
    assert "line 1: the label is missing" in read_text_as_list(text, "set/a.jsonl").label_error


def test_line_break_in_a_quoted_label_separates_words():
    manifest = read_text_as_list(f'{C},"back\r\npack"\r\n')
    assert ClassIndex(["back_pack"]).match_labels(manifest) == ["back_pack"]
