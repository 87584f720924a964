import numpy as np
import pytest

from wearfair.data.prepare import Recipe, prepare
from wearfair.data.samples import read_samples, read_with_history
from wearfair.errors import UserError
from wearfair.study.schema import Schema, draft_schema

MEALS = ["lunch", "Lunch ", "none", "", "dinner", "dinner"]
TABLE = "participant,label,meal,pulse,Bemerkung,diary,site\n" + "".join(
    f"p{who},{n % 2},{'my own brunch' if (who, n) == (0, 5) else meal},6{n},"
    f"ok,day {who}{n} was fine,s{who % 2}\n"
    for who in range(6)
    for n, meal in enumerate(MEALS)
)
FEATURES = ("meal=dinner", "meal=lunch", "meal=none", "pulse")


def test_each_level_is_a_feature(write):
    samples = read_samples(write("s.csv", TABLE))
    assert tuple(name.lower() for name in samples.features) == FEATURES
    expected = [[0, 1, 0], [0, 1, 0], [0, 0, 1], [np.nan] * 3, [1, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(samples.x[:6, :3], expected)
    notes = " ".join(samples.notes)
    assert all(
        said in notes for said in ("'Bemerkung': free text", "'diary': free text", "'site', which never")
    )
    assert "brunch" not in notes


def test_a_model_reads_the_words_or_its_own_columns(write):
    words = write("a.csv", "participant,pulse,Meal\na,60,DINNER\na,61,tea\na,62,\n")
    columns = write("b.csv", f"participant,{','.join(FEATURES)}\na,1,0,0,60\na,0,0,0,61\na,,,,62\n")
    expected = [[1, 0, 0, 60], [0, 0, 0, 61], [np.nan] * 3 + [62]]
    for path in (words, columns):
        np.testing.assert_array_equal(read_samples(path, features=FEATURES).x, expected)
    np.testing.assert_array_equal(read_with_history(words, columns, features=FEATURES).x, expected * 2)
    assert "'tea' in column 'meal'" in read_samples(words, features=FEATURES).notes[0]
    with pytest.raises(UserError, match="no column 'meal'"):
        read_samples(write("c.csv", "participant,pulse\na,60\n"), features=FEATURES)


def test_prepare_passes_categories_on_and_keeps_free_text_back(write):
    samples = prepare(write("s.csv", TABLE), Recipe(kind="table")).samples
    assert samples.columns == ["participant", "label", "meal", "pulse", "site"]


def test_a_schema_lists_the_levels_but_never_an_attributes(write):
    assert draft_schema(write("s.csv", TABLE.replace("Lunch ", "lunch"))).features == FEATURES
    with pytest.raises(ValueError, match="'sex=f' cannot be a feature"):
        Schema(features=["sex=f"], classes=["a", "b"], attributes={"sex": {"levels": ["f", "m"]}})


def test_dates_are_no_category(write):
    with pytest.raises(UserError, match="--time-column 'when'"):
        read_samples(write("s.csv", "participant,label,when,x\na,u,2024-05-01,1\na,v,2024-05-01,2\n"))
