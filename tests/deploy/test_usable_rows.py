import gzip

import pytest

from wearfair.client.usable_rows import read_usable_rows
from wearfair.errors import UserError
from wearfair.study.schema import Schema

SCHEMA = Schema(features=("pulse", "steps"), classes=("calm", "tense"))
BEFORE = "participant,label,time,pulse,steps\nada,calm,2024-03-01,60,none\n"
AFTER = "ada,,2024-03-03,62,5\nada,Tense,2024-03-04,63,5\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    "bad",
    [
        "ada,furious,2024-03-02,61,5",
        "ada,calm,2024-03-02,fast,5",
        "ada,calm,2024-03-02,inf,5",
        "ada,calm,yesterday,61,5",
        "ada,calm,,61,5",
        ",calm,2024-03-02,61,5",
        "ada,calm,2024-03",
        "ada,calm,20ada,calm,2024-03-02,61,5",
        'ada,"calm,2024-03-02,61,5',
    ],
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_bad_row_is_skipped_and_named(file, bad, separator):
    file.write_text(f"{BEFORE}{bad}\n{AFTER}".replace(",", separator))
    samples, fault = read_usable_rows(file, SCHEMA)
    assert (samples.x[:, 0].tolist(), samples.y.tolist()) == ([60, 62, 63], [0, -1, 1])
    assert f"{file}, row 3" in fault


def test_a_last_line_waits_wherever_it_is_cut(file):
    line = "ada,tense,2024-03-02,61,105\n"
    for cut in range(len(line) + 1):
        file.write_text(BEFORE + line[:cut])
        samples, fault = read_usable_rows(file, SCHEMA)
        assert (len(samples.y), fault) == (1 + (cut == len(line)), "")


def test_zeros_left_by_a_power_cut_make_no_new_participant(file):
    file.write_text(BEFORE * 2 + "\0" * 50 + AFTER)
    assert read_usable_rows(file, SCHEMA).samples.participants == ("ada",)


@pytest.mark.parametrize("pack", [gzip.compress, lambda text: text.decode().encode("utf-16")])
def test_other_kinds_of_file_are_read_whole(file, pack):
    file.write_bytes(pack(f"{BEFORE}ada,furious,2024-03-02,61,5\n{AFTER}".encode()))
    assert read_usable_rows(file, SCHEMA).samples.x[:, 0].tolist() == [60, 62, 63]


def test_a_folder_s_files_are_each_mended(tmp_path):
    (tmp_path / "ada.csv").write_text("label,pulse,steps\ncalm,60,1\ncalm,6\ncalm,61,1\n")
    (tmp_path / "bob.csv").write_text("label,pulse,steps\ntense,90,1\ntense,9")
    samples = read_usable_rows(tmp_path, SCHEMA).samples
    assert (samples.participants, samples.x[:, 0].tolist()) == (("ada", "bob"), [60, 61, 90])


def test_it_is_an_error_if_every_row_is_bad(file):
    file.write_text("participant,label,pulse,steps\nada,furious,60,1\n")
    with pytest.raises(UserError, match="'furious' is not one of the classes"):
        read_usable_rows(file, SCHEMA)
