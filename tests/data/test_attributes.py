import polars as pl
import pytest

from wearfair.data.attributes import read_attributes
from wearfair.errors import UserError


def test_types_blanks_and_spellings(write):
    path = write("a.csv", "Participant;sex;age;bmi\n1;F ;34,5;<19\n2;f;NA;20.0\n3;;51;21\n4;f;-;>=30\n")
    assert read_attributes(path).to_dict(as_series=False) == {
        "participant": ["1", "2", "3", "4"],
        "sex": ["f", "f", None, "f"],
        "age": [34.5, None, 51, None],
        "bmi": ["<19", "20", "21", ">=30"],
    }


def test_rows_follow_the_participants_and_mismatches_are_said(write):
    notes = []
    path = write("a.csv", "participant,sex\n1,f\nS2,m\nzed,m\n")
    frame = read_attributes(path, participants=["s2", "001", "absent"], notes=notes)
    assert frame.rows() == [("s2", "m"), ("001", "f"), ("absent", None)]
    assert "'absent'" in notes[0]
    assert "a.csv, row 4, column 'participant': no data matches 1 of its ids. Who: 'zed'" in notes[1]


def test_ids_that_differ_only_in_zeros_stay_two_people():
    frame = pl.DataFrame({"participant": ["1", "01"], "age": [20, 30]})
    assert read_attributes(frame, participants=["01", "1", "001"])["age"].to_list() == [30, 20, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("participant,sex\nx,f\ny,m\n", r"a.csv, row 2, column 'participant': 'x' matches no participant"),
        ("participant,sex\na,f\na,m\n", r"row 3, column 'sex'.* 'm' here but 'f'"),
        ("participant,age\na,34\nb,thirty\nc,51\n", r"row 3, column 'age': 'thirty' is not a number"),
        ("sex,age\nf,34\n", "no column 'participant'"),
        ("participant\na\n", "no attributes"),
    ],
)
def test_mistakes(write, text, message):
    with pytest.raises(UserError, match=message):
        read_attributes(write("a.csv", text), participants=["a", "b", "c"])
