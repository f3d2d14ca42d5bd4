import re

import pytest

import tilery as ty
from tilery._bench.shapes import SUITES, Shape, read_shapes

CLEAN = "name,class,m,n,k\nqkv,decode,16,6144,4096\nsquare,large,2048,2048,2048\n"
SHAPES = [Shape("qkv", "decode", 16, 6144, 4096), Shape("square", "large", 2048, 2048, 2048)]

SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and quotes": '"Name";"Class";"M";"N";"K"\n"qkv";"decode";16;6144;4096\n"square";"large";2048;2048;2048',
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Shapes, second try\n\n" + CLEAN,
    "capitals": CLEAN.replace("name,class,m,n,k", "Name,CLASS,M,N,K").replace("large", "Large"),
    "control characters": CLEAN.replace("qkv", "\x1bqkv\x07"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"\w+", r'"\g<0>"', CLEAN),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "decimal point": CLEAN.replace("16", "16.0"),
    "other columns": "k,note,n,m,class,name\n4096,slow,6144,16,decode,qkv\n2048,,2048,2048,large,square",
}

FAULTS = {
    "": "no line names the columns m, n and k",
    "m,x\n1,2": "no line names the columns m, n and k",
    "m,n\n1,2": "line 1 has no column `k`",
    "title\nRows;N;K": "line 2 has no column `groups`",
    "batch,heads_q,heads_kv,seq_q,seq_kv,dim_qk": "line 1 has no column `dim_v`",
    "batch,heads_q,seq_q,seq_kv,dim_qk": "line 1 has no column `heads_kv` or `dim_v`",
    "m,n,k\n": "no shapes",
    "m,n,k,M\n1,2,3,4": "line 1 names the column `m` twice",
    "m,n,k\n1,2,3\n\n1,2": 'line 4: `k` is ""',
    "m,n,k\n1,x,3": 'line 2: `n` is "x"',
    "m,n,k\n0,2,3": 'line 2: `m` is "0"',
    "m,n,k\n-1,2,3": 'line 2: `m` is "-1"',
    "m,n,k\n1.5,2,3": 'line 2: `m` is "1.5"',
    "m;n;k\n4.000;2;3": 'line 2: `m` is "4.000"',
    "name,m,n,k\nx,1,2,3\nTotal,1,2,3": "line 3 looks like a spreadsheet's totals",
    "m,n,k\n4,096,2,3": "line 2 has 4 cells",
    'm,n,k,name\n1,2,3,"open\n4,5,6,next': "line 3 is not CSV",
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
        return read_shapes(tmp_path / "shapes.csv")

    return read


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_as_the_clean_one(read, form):
    assert read(SAVED[form]) == SHAPES


def test_name_and_class_are_optional(read):
    assert read("m,n,k\n1,2,3") == [Shape("1x2x3", "all", 1, 2, 3)]


@pytest.mark.parametrize("text", FAULTS)
def test_faults_name_line_and_cause(read, text):
    with pytest.raises(ty.InvalidArgument, match=re.escape(FAULTS[text])):
        read(text)


def test_other_encodings_are_refused(read):
    with pytest.raises(ty.InvalidArgument, match="Save it as CSV UTF-8"):
        read(CLEAN, "utf-16")
    with pytest.raises(ty.InvalidArgument, match="line 3 is not UTF-8"):
        read("name,m,n,k\r\nx,1,2,3\r\n\u00e9,1,2,3", "cp1252")


def test_the_suite_ships_with_the_package():
    groups = {shape.group for shape in read_shapes(SUITES / "gemm.csv")}
    assert groups == {"large", "decode", "mid", "ragged", "unaligned"}
